"""Telling a video file that was cut off, which would otherwise read as a shorter video."""

import struct
from pathlib import Path
from typing import BinaryIO, cast

import av
from av.container import InputContainer
from PIL import Image

UNKNOWN_RIFF_SIZE = 0xFFFFFFFF  # in an AVI that was written to a pipe
BLANK_BYTES = 512  # one sector of a disk
EARLY_SECONDS = 1  # more than a last frame lasts, or than sound usually outlasts the picture by


def is_cut_off(path: Path, stream: av.VideoStream, packets: int) -> bool:
    """Whether the file holds less than it states. Each container states it in its own way, and some do not."""
    size = path.stat().st_size
    with path.open("rb") as file:
        match stream.container.format.name.split(",")[0]:
            case "mov":
                return any(entry.pos + entry.size > size for entry in stream.index_entries)
            case "matroska":
                file.seek(end_of_element(file))  # the header; the next element holds all the rest
                return end_of_element(file) > size
            case "avi":
                _, length = struct.unpack("<4sI", file.read(8))
                return length != UNKNOWN_RIFF_SIZE and file.tell() + length > size
            case "mxf":
                return packets < (stream.duration or 0)  # its tick is one frame
            case "gif":
                return breaks_off_in_a_frame(file)
    return False


def is_unfinished(path: Path, stream: av.VideoStream, last_stamp: int) -> bool:
    """Whether the picture ends early and the file in zeros, as a download does that took all its space at the start."""
    stated = (cast(InputContainer, stream.container).duration or 0) / av.time_base
    if (last_stamp - (stream.start_time or 0)) * float(stream.time_base or 0) > stated - EARLY_SECONDS:
        return False
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - BLANK_BYTES))
        return not any(file.read())


def end_of_element(file: BinaryIO) -> int:
    """Where the Matroska element that starts here ends, or 0 if it does not say, as in a live recording."""
    _, lead = struct.unpack("4sB", file.read(5))
    width = 9 - lead.bit_length()  # in bytes: one more than the zeros that the length starts with
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(bytes([lead]) + file.read(width - 1)) & unknown
    return 0 if length == unknown else file.tell() + length


def breaks_off_in_a_frame(gif: BinaryIO) -> bool:
    try:
        with Image.open(gif) as image:
            image.seek(getattr(image, "n_frames", 1) - 1)
            image.load()
    except (OSError, IndexError, struct.error):
        return True
    return False
