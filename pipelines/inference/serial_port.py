"""`millitune live`: from the bytes of a TI radar's data port to events."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.types import FloatArray
from pipelines.data.cleaning import MAX_FRAME_POINTS
from pipelines.data.rates import RATE_TOLERANCE
from pipelines.data.recording import CHANNELS
from pipelines.data.sensor import Sensor, rotate_to_boresight
from pipelines.data.source import Source
from pipelines.inference.events import Event
from pipelines.inference.recognizer import Recognizer
from pipelines.io.readers.ti.packets import BORESIGHT_AXIS, Packet, PacketParser

STANDARD_INPUT = "-"
CHUNK_BYTES = 2**16
RETRY_INTERVAL_SECONDS = 0.5
MAX_UNPARSED_BYTES = 2**18
"""Consecutive bytes without a packet, after which a warning is logged."""
MAX_INCOMPLETE_PACKETS = 20
"""Packets that lack a channel, after which the radar is assumed not to send it."""

log = logging.getLogger("millitune")


def read_port_chunks(port: str, baud: int) -> Iterator[bytes]:
    """Yield the bytes of a serial port, or of standard input for `-`.

    An empty chunk means that the stream has ended or was interrupted. A serial port is then reopened.
    """
    if port == STANDARD_INPUT:
        yield from iter(lambda: os.read(sys.stdin.fileno(), CHUNK_BYTES), b"")
        yield b""
    else:
        yield from _read_serial_chunks(port, baud)


def _read_serial_chunks(port: str, baud: int) -> Iterator[bytes]:
    import serial

    try:
        device = serial.Serial(port, baud, exclusive=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot open {port} ({error}): `port` must be the radar's data port, or - for standard input"
        ) from None
    while True:
        log.info("Listening on %s.", port)
        try:
            while True:
                yield device.read(max(1, device.in_waiting))
        except OSError:
            device.close()
        log.warning("Lost the connection to %s. Retrying every %g s.", port, RETRY_INTERVAL_SECONDS)
        yield b""
        while not device.is_open:
            time.sleep(RETRY_INTERVAL_SECONDS)
            with suppress(OSError):
                device.open()


class PacketListener:
    """Finds the same events in a byte stream as `predict` finds in a file of those bytes. It is thread-safe."""

    def __init__(
        self,
        recognizer: Recognizer,
        name: str,
        source: Source,
        on_event: Callable[[Event], None],
        emit_starts: bool = False,
    ) -> None:
        """`source` overrides the frame rate and the mounting of training.

        With `emit_starts`, `on_event` also receives each event when it is confirmed, without an end.
        """
        training_sensor = recognizer.sensor or Sensor()
        radar_fps = source.fps or training_sensor.fps or recognizer.fps
        self._resampling_ratio = _compute_resampling_ratio(recognizer.fps, radar_fps)
        self._sensor = replace(
            training_sensor,
            units="m",
            height=training_sensor.height if source.height is None else source.height,
            tilt=training_sensor.tilt if source.tilt is None else source.tilt,
        )
        self._recognizer = replace(recognizer, fps=recognizer.fps or radar_fps, sensor=self._sensor)
        self._live = self._recognizer.live(name=name)
        self._on_event = on_event
        self._emit_starts = emit_starts
        self._parser = PacketParser()
        self._columns = [CHANNELS.index(channel) for channel in recognizer.channels]
        self._subframes: list[Packet] = []
        self._last_frame_number: int | None = None
        self._has_complete_packet = False
        self._incomplete_packet_count = 0
        self._unparsed_byte_count = 0
        self._lock = threading.Lock()

    def feed(self, chunk: bytes) -> None:
        """Process the next bytes. An empty chunk ends the frame and the events that are in progress."""
        with self._lock:
            packets = self._parser.feed(chunk, last=not chunk)
            self._update_unparsed_count(0 if packets else self._unparsed_byte_count + len(chunk))
            for packet in filter(self._check_packet, packets):
                if self._subframes and (packet.number != self._subframes[0].number or self._is_frame_full()):
                    self._flush_frame()
                self._subframes.append(packet)
            if not chunk:
                self._flush_frame()
                self._emit_events(self._live.finish())

    def _update_unparsed_count(self, byte_count: int) -> None:
        if self._unparsed_byte_count < MAX_UNPARSED_BYTES <= byte_count:
            log.warning("No TI packet in the last %s bytes: check the port and its baud rate.", f"{byte_count:,}")
        self._unparsed_byte_count = byte_count

    def _check_packet(self, packet: Packet) -> bool:
        """Return whether the packet is usable. Raise if the radar never sends a channel that the model needs."""
        if not len(packet.points):
            return True
        channel_count = packet.points.shape[1]
        if channel_count > max(self._columns):
            self._has_complete_packet = True
            return len(packet.points) <= MAX_FRAME_POINTS
        self._incomplete_packet_count += 1
        if self._incomplete_packet_count > MAX_INCOMPLETE_PACKETS and not self._has_complete_packet:
            self._recognizer.require_channels(CHANNELS[:channel_count])
        return False

    def _is_frame_full(self) -> bool:
        """Bound the memory if the frame counter is stuck. Each packet counts too, since it may be empty."""
        return sum(len(packet.points) + 1 for packet in self._subframes) > MAX_FRAME_POINTS

    def _flush_frame(self) -> None:
        packets = self._subframes
        self._subframes = []
        if not packets:
            return
        frame_number = math.floor((packets[0].number + 0.5) * self._resampling_ratio)
        if frame_number == self._last_frame_number:
            return
        self._last_frame_number = frame_number
        # A corrupt packet may hold values that overflow or are NaN. The frame feed drops those points.
        with np.errstate(all="ignore"):
            ended_events = self._live.watch(self._merge_subframes(packets), frame_number)
        self._emit_events(ended_events)
        if self._emit_starts:
            self._emit_events(self._live.started)

    def _merge_subframes(self, packets: list[Packet]) -> FloatArray:
        clouds = [packet.points[:, self._columns] for packet in packets if len(packet.points)]
        if not clouds:
            return np.empty(0)
        return rotate_to_boresight(
            np.concatenate(clouds, dtype=np.float32), BORESIGHT_AXIS, self._sensor.boresight_axis
        )

    def _emit_events(self, events: list[Event]) -> None:
        for event in events:
            self._on_event(event)


def _compute_resampling_ratio(model_fps: float | None, radar_fps: float | None) -> float:
    """Return the fraction of the radar's frames that the model receives."""
    if not model_fps or not radar_fps:
        return 1.0
    ratio = model_fps / radar_fps
    if 1 / ratio < 1 - RATE_TOLERANCE:
        raise InputError(
            f"the model was trained at {model_fps:.3g} frames per second, but `fps` is only {radar_fps:.3g}: "
            "raise the radar's frame rate, or train with `resample`"
        )
    return ratio if 1 / ratio > 1 + RATE_TOLERANCE else 1.0
