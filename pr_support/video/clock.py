"""From the stamps in a file, which count ticks from anywhere, to the seconds that a player's clock shows."""

import av
from av.format import Flags

USUAL_FPS = 25  # FFmpeg's, for a file that states no rate
LONGEST_PAUSE = 10  # seconds. As in FFmpeg, a longer one in a stream that may restart is taken for a join.
LEAST_STEP = 1e-3  # seconds between frames that share a stamp, so that no speed is divided by zero

Stamp = tuple[int | None, int | None]  # when a frame appears and how long it lasts, in ticks


def frame_times(
    stamps: list[Stamp], first_packet: int | None, stream: av.VideoStream
) -> tuple[tuple[float, ...], float]:
    """When each frame appears and when the last one ends, in seconds from the start of the file."""
    assert stream.time_base
    tick = stream.time_base
    # Files such as MPEG-TS can be joined end to end, each part with its own stamps.
    restarts = stream.container.format.flags & Flags.ts_discont.value
    usual_length = 1 / float(stream.guessed_rate or USUAL_FPS)
    if not restarts and all(pts is not None for pts, _ in stamps):
        stamps = sorted(stamps, key=lambda stamp: stamp[0] or 0)  # AVI stamps frames in the order of their decoding

    def seconds(ticks: int) -> float:
        return ticks * tick.numerator / tick.denominator

    # The file starts with its picture or its sound. Sound before 0 only warms its decoder up.
    sounds = [(sound.start_time, sound.time_base) for sound in stream.container.streams.audio]
    starts = [max(0, round(start * base / tick)) for start, base in sounds if start is not None and base]
    origin = min(start for start in (stamps[0][0] or 0, first_packet, *starts) if start is not None)

    times: list[float] = []
    end = shift = 0.0
    for pts, duration in stamps:
        time = end if pts is None else seconds(pts - origin) + shift
        if times and restarts and not 0 < time - times[-1] <= LONGEST_PAUSE:
            time, shift = end, shift + end - time
        if times and time <= times[-1]:
            time = times[-1] + LEAST_STEP
        times.append(time)
        end = time + (seconds(duration or 0) or usual_length)
    return tuple(times), end
