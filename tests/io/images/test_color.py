"""Images encoded with the standards' equations must decode to the original sRGB pixels."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from conftest import get_sample_path, make_image
from PIL import Image
from sample_files import SRGB_PROFILE

from zoo import ImageError
from zoo.io.images.loading import convert_to_srgb, load_image

PIXELS = np.array(make_image(96, 64))
PIXELS[:8] = np.linspace(0, 255, 96).round()[:, None]
PIXELS[8:16, :16] = 255
FROM_SRGB = {  # by H.273 primaries code; from BT.2087 and SMPTE EG 432-1
    1: np.eye(3),
    9: np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]),
    12: np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]),
}
CODE_POINTS = {"pq": (9, 16), "hlg": (9, 18), "display p3": (12, 13), "linear": (1, 8)}


def decode_srgb(pixels):
    value = pixels / 255
    return np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)


def encode_signal(linear, primaries, transfer):
    linear = linear @ FROM_SRGB[primaries].T
    if transfer == 16:
        power = (linear * 203 / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    if transfer == 18:
        display = linear * 203 / 1000
        scene = display / (display @ [0.2627, 0.6780, 0.0593]).clip(1e-12)[..., None] ** (1 / 6)
        upper = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-12)) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)
    if transfer == 13:
        return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return linear


def round_trip_png(values, bit_depth=16, **chunks):
    height, width, channels = values.shape
    rows = np.rint(values * (2**bit_depth - 1)).astype(f">u{bit_depth // 8}")
    color_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    chunks = {
        "IHDR": struct.pack(">IIBB3x", width, height, bit_depth, color_type),
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows), 1),
        "IEND": b"",
    }
    with open("a.png", "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for name, body in chunks.items():
            chunk = name.encode() + body
            file.write(len(body).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4))
    return load_image(Path("a.png"))


def round_trip_heic(values, primaries, transfer, **options):
    codes = np.rint(values * 1023).astype("<u2") << 6
    pillow_heif.from_bytes("RGB;16", values.shape[1::-1], codes.tobytes()).save(
        "a.heic",
        **{"quality": -1, "chroma": 444, "matrix_coefficients": 0, **options},
        color_primaries=primaries,
        transfer_characteristics=transfer,
    )
    return load_image(Path("a.heic"))


def set_avif_nclx_and_load(primaries, transfer):
    content = bytearray(Path("a.avif").read_bytes())
    struct.pack_into(">HH", content, content.index(b"colrnclx") + 8, primaries, transfer)
    Path("a.avif").write_bytes(content)
    return load_image(Path("a.avif"))


def round_trip_avif(values, primaries, transfer, bit_depth=10):
    codes = np.rint(values * (2**bit_depth - 1)).astype(np.uint16 if bit_depth > 8 else np.uint8)
    Path("a.avif").write_bytes(
        imagecodecs.avif_encode(codes, 100, speed=10, bitspersample=bit_depth)
    )
    return set_avif_nclx_and_load(primaries, transfer)


def compute_errors(pixels, expected=PIXELS):
    return np.abs(pixels.astype(int) - expected)


def make_gama_chunk(value):
    return round(value * 100_000).to_bytes(4)


def make_iccp_chunk(profile):
    return b"name\0\0" + zlib.compress(profile)


@pytest.mark.parametrize("color_space", CODE_POINTS)
def test_16_bit_png_round_trips_exactly(color_space):
    values = encode_signal(decode_srgb(PIXELS), *CODE_POINTS[color_space])
    assert (
        compute_errors(round_trip_png(values, cICP=bytes([*CODE_POINTS[color_space], 0, 1]))).max()
        == 0
    )


@pytest.mark.parametrize("color_space", CODE_POINTS)
@pytest.mark.parametrize("round_trip", [round_trip_heic, round_trip_avif])
def test_heic_and_avif_are_converted_from_10_bits(color_space, round_trip):
    error = compute_errors(
        round_trip(
            encode_signal(decode_srgb(PIXELS), *CODE_POINTS[color_space]), *CODE_POINTS[color_space]
        )
    )
    assert error.mean() < 0.25 and error.max() <= 3


@pytest.mark.parametrize(("color_space", "bit_depth"), [("display p3", 8), ("pq", 12)])
def test_8_and_12_bit_avif_are_converted(color_space, bit_depth):
    assert (
        compute_errors(
            round_trip_avif(
                encode_signal(decode_srgb(PIXELS), *CODE_POINTS[color_space]),
                *CODE_POINTS[color_space],
                bit_depth,
            )
        ).max()
        <= 2
    )


@pytest.mark.parametrize("round_trip", [round_trip_heic, round_trip_avif])
def test_10_bit_images_of_odd_size_are_converted(round_trip):
    cropped = PIXELS[:37, :51]
    assert (
        compute_errors(round_trip(encode_signal(decode_srgb(cropped), 9, 16), 9, 16), cropped).max()
        <= 3
    )


def test_10_bit_heic_orientation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = round_trip_heic(encode_signal(decode_srgb(PIXELS), 9, 16), 9, 16, exif=exif.tobytes())
    assert compute_errors(rotated, np.rot90(PIXELS, -1)).max() <= 3


def test_narrow_range_png_is_expanded():
    values = (16 + 219 * encode_signal(decode_srgb(PIXELS), 9, 16)) * 256 / 65535
    assert compute_errors(round_trip_png(values, cICP=bytes([9, 16, 0, 0]))).max() == 0


@pytest.mark.parametrize("exponent", [1, 1 / 1.8, 1 / 2.6])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_gama_chunk_applies_to_every_channel_layout(exponent, channels):
    expected = PIXELS[..., :1].repeat(3, 2) if channels < 3 else PIXELS.copy()
    values = decode_srgb(expected[..., : 1 if channels < 3 else 3]) ** exponent
    if channels in (2, 4):
        values = np.dstack([values, np.indices((64, 96))[1] < 48])
        expected[:, 48:] = 255
    assert (
        compute_errors(round_trip_png(values, gAMA=make_gama_chunk(exponent)), expected).max() == 0
    )


def test_png_chrm_chunk_is_applied():
    p3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
    values = encode_signal(decode_srgb(PIXELS), 12, 8) ** (1 / 2.2)
    assert compute_errors(round_trip_png(values, gAMA=make_gama_chunk(1 / 2.2), cHRM=p3)).max() == 0


@pytest.mark.parametrize(
    "chunks",
    [
        {"gAMA": make_gama_chunk(1 / 2.2)},
        {
            "gAMA": make_gama_chunk(0.45),
            "cHRM": struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000),
        },
        {"gAMA": make_gama_chunk(0), "cHRM": bytes(32)},
        {"gAMA": b"\1"},
        {"gAMA": make_gama_chunk(1), "sRGB": b"\0"},
        {"gAMA": make_gama_chunk(1), "iCCP": make_iccp_chunk(SRGB_PROFILE)},
        {"gAMA": make_gama_chunk(1), "cICP": bytes([1, 13, 0, 1])},
        {"tEXt": b"gamma\0one"},
    ],
)
def test_srgb_or_invalid_color_chunks_leave_pixels_unchanged(chunks):
    assert compute_errors(round_trip_png(PIXELS / 255, 8, **chunks)).max() == 0


def test_code_points_override_the_icc_profile_only_in_png():
    chunks = {"cICP": bytes([1, 8, 0, 1]), "iCCP": make_iccp_chunk(SRGB_PROFILE)}
    assert compute_errors(round_trip_png(decode_srgb(PIXELS), **chunks)).max() == 0
    assert (
        compute_errors(round_trip_heic(PIXELS / 255, 1, 8, icc_profile=SRGB_PROFILE)).mean() < 0.5
    )
    Image.fromarray(PIXELS).save("a.avif", speed=10, icc_profile=SRGB_PROFILE)
    assert compute_errors(set_avif_nclx_and_load(1, 8), np.asarray(Image.open("a.avif"))).max() == 0


def test_truncated_icc_profile_falls_back_to_gama_chunk():
    chunks = {"gAMA": make_gama_chunk(1), "iCCP": make_iccp_chunk(SRGB_PROFILE[:140])}
    assert compute_errors(round_trip_png(decode_srgb(PIXELS), **chunks)).max() == 0


def test_cicp_tag_in_icc_profile_selects_hdr():
    profile = bytearray(SRGB_PROFILE)
    tag = b"cicp\0\0\0\0" + bytes([9, 16, 0, 1])
    struct.pack_into(">4sII", profile, profile.index(b"cprt"), b"cicp", len(profile), len(tag))
    profile = (len(profile) + len(tag)).to_bytes(4) + profile[4:] + tag
    assert (
        compute_errors(
            round_trip_png(encode_signal(decode_srgb(PIXELS), 9, 16), iCCP=make_iccp_chunk(profile))
        ).max()
        == 0
    )


@pytest.mark.parametrize("transfer", [16, 18])
def test_tone_mapping_compresses_highlights_and_preserves_midtones(transfer):
    intensities = np.array([0.02, 0.18, 0.5, 0.75, 1, 1.5, 2, 3, 4.9])
    linear = np.ones((8, 1, 3)) * intensities.repeat(8)[:, None]
    grays = round_trip_png(encode_signal(linear, 9, transfer), cICP=bytes([9, transfer, 0, 1]))[
        0, ::8, 1
    ]
    assert list(grays[:3]) == [39, 118, 188]
    assert (np.diff(grays.astype(int)) >= 3).all() and grays[4] > 220 and grays[-1] == 255


def test_pil_image_is_converted_by_its_cicp_chunk():
    expected = round_trip_png(
        encode_signal(decode_srgb(PIXELS), 12, 13), 8, cICP=bytes([12, 13, 0, 1])
    )
    with Image.open("a.png") as image:
        assert [compute_errors(convert_to_srgb(image), expected).max() for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (9, 2)])
def test_hdr_images_smaller_than_a_block_are_converted(size):
    values = encode_signal(np.full((*size, 3), 0.18), 9, 16)
    assert (round_trip_png(values, cICP=bytes([9, 16, 0, 1])) == 118).all()


def test_unsupported_transfer_function_is_rejected():
    with pytest.raises(ImageError, match=r"H\.273 primaries 1, transfer function 9"):
        round_trip_png(PIXELS / 255, cICP=bytes([1, 9, 0, 1]))


def test_interlacing_does_not_change_16_bit_pixels():
    for name in ("0g16", "2c16", "4a16", "6a16"):  # Each has a gAMA chunk of 1.0.
        sequential, interlaced = (
            load_image(get_sample_path(f"formats/pngsuite/bas{flag}{name}.png")) for flag in "ni"
        )
        assert compute_errors(sequential, interlaced).max() == 0


def test_white_point_is_adapted_to_d65():
    dci_p3_linear = bytes([11, 8, 0, 1])
    assert (round_trip_png(np.full((4, 4, 3), 0.18), cICP=dci_p3_linear) == 118).all()


def test_isolated_bright_pixel_does_not_trigger_tone_mapping():
    linear = np.full((8, 8, 3), 0.18)
    linear[0, 0] = 4
    linear[4:] = 0.8
    pixels = round_trip_png(encode_signal(linear, 9, 16), cICP=bytes([9, 16, 0, 1]))
    assert (pixels[4:] == 231).all()
