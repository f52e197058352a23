- name: uhd-iqa
  summary: 6,073 UHD photos; official split
  address: https://database.mmsp-kn.de/uhd-iqa-benchmark-database.html
  layout: uhd-iqa-metadata.csv, with training/, validation/ and test/
- name: koniq-10k
  summary: 10,073 photos; official split
  address: https://database.mmsp-kn.de/koniq-10k-database.html
  layout: koniq10k_distributions_sets.csv or koniq10k_scores_and_distributions.csv, with 1024x768/ or 512x384/
- name: spaq
  summary: 11,125 smartphone photos
  address: https://github.com/h4nwei/SPAQ
  layout: Annotations/MOS and Image attribute scores.xlsx, with TestImage/
- name: clive
  summary: 1,162 photos from mobile cameras
  address: https://live.ece.utexas.edu/research/ChallengeDB/index.html
  layout: Data/AllImages_release.mat and Data/AllMOS_release.mat, with Images/
- name: biq2021
  summary: 12,000 photos; official test split
  address: https://github.com/nisarahmedrana/BIQ2021
  layout: Train (Images and MOS).csv and Test (Images and MOS).csv, with Images/
- name: kadid-10k
  summary: 10,125 distorted images; split by reference
  address: https://database.mmsp-kn.de/kadid-10k-database.html
  layout: dmos.csv, with images/
- name: tid2013
  summary: 3,000 distorted images; split by reference
  address: https://www.ponomarenko.info/tid2013.htm
  layout: mos_with_names.txt, with distorted_images/
- name: csiq
  summary: 866 distorted images; lower is better; split by reference
  address: https://s2.smu.edu/~eclarson/csiq.html
  layout: csiq.DMOS.xlsx, with dst_imgs/
- name: live
  summary: 779 distorted images; lower is better; split by reference
  address: https://live.ece.utexas.edu/research/quality/subjective.htm
  layout: dmos_realigned.mat or dmos.mat, and refnames_all.mat, with jp2k/, jpeg/, wn/, gblur/ and fastfading/
- name: pipal
  summary: 23,200 restored images; split by reference
  address: https://github.com/HaomingCai/PIPAL-dataset
  layout: MOS_Scores_train/ or Train_Label/, with Distortion/Distortion_*/ or Distortion_*/
- name: sr4kiqa
  summary: 767 rated 4K upscalings of 24 scenes, of which 463 are published; split by scene
  address: https://github.com/mb21100/SR4KIQA
  layout: MOS.csv, with one directory per scene
- name: synthetic
  summary: 240 generated patterns with synthetic labels, for smoke tests
