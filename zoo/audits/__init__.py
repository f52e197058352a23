"""`zoo audit`: checks how a checkpoint responds to known changes of undistorted images."""
