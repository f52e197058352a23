"""Detection of camera raw files. Many are TIFF files, which Pillow would open as their preview."""

import re
from contextlib import suppress
from typing import BinaryIO

_EXTENSIONS = (
    "3fr ari arq arw bay cr2 cr3 crw dcr dng erf fff gpr iiq k25 kdc mdc mef mos mrw nef "
    "nrw orf ori pef raf raw rw2 rwl sr2 srf srw x3f"
)
RAW_EXTENSIONS = frozenset(_EXTENSIONS.split())
# Canon (three formats), Olympus, Panasonic, Fujifilm, Minolta, Sigma and Phase One.
RAW_SIGNATURE = (
    rb"II\*\0....CR\x02|....ftypcrx |II....HEAPCCDR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|\0MRM|FOVb"
    rb"|.{8}IIII.waR"
)

_SUBFILE_TYPE_TAG = 254
_COMPRESSION_TAG = 259
_PHOTOMETRIC_TAG = 262
_SUB_IFDS_TAG = 330
_RAW_TAGS = {33421, 33422, 50706}  # CFARepeatPatternDim, CFAPattern, DNGVersion
_RAW_PHOTOMETRICS = (32803, 34892)  # color filter array, linear raw
_RAW_COMPRESSIONS = (32767, 32769, 32770, 32772, 34713, 65000, 65535)  # vendor-specific
_MAX_IFD_COUNT = 16


def is_camera_raw(suffix: str, file: BinaryIO) -> bool:
    """Return whether a file is camera raw by its suffix (with the dot), signature or TIFF tags."""
    if suffix[1:].lower() in RAW_EXTENSIONS:
        return True
    file.seek(0)
    header = file.read(16)
    if re.match(RAW_SIGNATURE, header, re.DOTALL):
        return True
    with suppress(Exception):  # The TIFF decoder reports a corrupt file.
        return header[:4] in (b"II*\0", b"MM\0*") and _has_sensor_data(file, header[:8])
    return False


def _has_sensor_data(file: BinaryIO, header: bytes) -> bool:
    """Search the image file directories (IFDs) of a TIFF for tags that only raw files have."""
    from zoo.io.images.pillow import ImageFileDirectory_v2  # Scanning does not need Pillow.

    offsets = [ImageFileDirectory_v2(header).next]
    for index in range(_MAX_IFD_COUNT):
        if index == len(offsets):
            break
        tags = ImageFileDirectory_v2(header)
        file.seek(offsets[index])
        tags.load(file)
        child_offsets = tags.get(_SUB_IFDS_TAG, ())
        if (
            _RAW_TAGS & tags.keys()
            or tags.get(_PHOTOMETRIC_TAG) in _RAW_PHOTOMETRICS
            or tags.get(_COMPRESSION_TAG) in _RAW_COMPRESSIONS
            # TIFF/EP: the first IFD is a preview, and the sensor data is in a child IFD.
            or (index == 0 and child_offsets and tags.get(_SUBFILE_TYPE_TAG) == 1)
        ):
            return True
        offsets += filter(None, [*child_offsets, tags.next])
    return False
