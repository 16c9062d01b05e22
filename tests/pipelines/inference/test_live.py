import gc
import json
import os
import signal
import subprocess
import sys
import tomllib
from dataclasses import replace
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import millitune
from pipelines.core.errors import InputError
from pipelines.data.source import Source
from pipelines.inference.predict import predict
from pipelines.inference.recognizer import Recognizer
from pipelines.inference.serial_port import PacketListener
from pipelines.io.load import load
from studies.deployment.candidate import ExportCandidate
from tests.clouds import seeds
from tests.commands import build_argv, run_command
from tests.gestures import (
    GESTURE_DISPLACEMENTS,
    join_with_pauses,
    make_gesture_dataset,
    simulate_circling,
    simulate_gesture,
)
from tests.pipelines.io.packets import SENDERS, encode_floats, encode_out_of_box_packet

PROJECT_ROOT = Path(__file__).parents[3]
ZERO_THRESHOLDS = {f"events.{name}": 0 for name in ("unclear", "unclear_if_long", "unfamiliar")}

encode_packet = SENDERS["SDK 3"]


def simulate_noisy_stream(seed, gesture_count=9):
    """Return frames of two subframes each, with garbage, truncated and lost packets, and jumps of the counter."""
    rng = np.random.default_rng(seed)
    runs = [simulate_gesture(label, rng) for label in list(GESTURE_DISPLACEMENTS) * (gesture_count // 3)]
    static_frames = [np.array([[1, 3, 1, 0, 15]])] * 8
    long_run = simulate_circling(rng, 40) + static_frames[: rng.integers(9)] + runs[0] + static_frames + runs[1]
    stream = b""
    frame_number = 1000
    for frame in join_with_pauses([*runs[:3], long_run, *runs[3:]]):
        frame_number += rng.choice([1, 2, 40, -500], p=[0.96, 0.03, 0.007, 0.003])
        packets = encode_packet(frame_number % 2**32, frame[:4]) + encode_packet(frame_number % 2**32, frame[4:])
        variants = (packets, packets[:50], rng.bytes(33) + packets)
        stream += variants[rng.choice(3, p=[0.94, 0.02, 0.04])]
    return stream


def encode_frames(frames):
    return b"".join(encode_packet(number, frame) for number, frame in enumerate(frames))


def predict_from_file(recognizer, stream, directory):
    """Return the events of `predict` as approximate documents, without the recording's name."""
    (directory / "capture.dat").write_bytes(stream)
    events = predict(recognizer, load(recognizer.configure_source(Source(directory / "capture.dat")))).events
    return [pytest.approx(event.to_document() | {"recording": None}, abs=2e-4) for event in events]


def predict_from_stream(recognizer, stream, chunk_size=997, **source_options):
    events = []
    listener = PacketListener(recognizer, None, Source(**source_options), events.append)
    for start in range(0, len(stream), chunk_size):
        listener.feed(stream[start : start + chunk_size])
    listener.feed(b"")
    return [event.to_document() for event in events]


def parse_event_lines(lines):
    return [json.loads(line) | {"recording": None} for line in lines]


@pytest.fixture(scope="module")
def recognizer(gesture_model):
    return Recognizer.load(gesture_model)


@settings(max_examples=12)
@given(seed=seeds)
@pytest.mark.parametrize("sample_kind", ["repetitions", "windows"])
def test_stream_and_file_give_the_same_events(recognizer, sample_kind, tmp_path_factory, seed):
    model = recognizer.with_rules(ZERO_THRESHOLDS if seed % 2 else {})
    model = replace(model, pipeline=replace(model.pipeline, samples=sample_kind), splits_at_rests=seed % 3 > 0)
    stream = simulate_noisy_stream(seed, 6)
    expected = predict_from_file(model, stream, tmp_path_factory.mktemp("live"))
    assert predict_from_stream(model, stream, 1 + seed % 5000) == expected


def create_pseudo_terminal(link_path):
    """Point `link_path` at a new pseudo-terminal, and return the file descriptor of its other end."""
    radar_descriptor, port_descriptor = os.openpty()
    link_path.unlink(missing_ok=True)
    link_path.symlink_to(os.ttyname(port_descriptor))
    return radar_descriptor


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_serial_port_gives_the_events_of_predict_across_a_reconnection(gesture_model, recognizer, tmp_path):
    # Trailing empty frames end the last gesture, even if packets before them are corrupt.
    streams = [simulate_noisy_stream(seed) + encode_frames([np.empty((0, 5))] * 9) for seed in (1, 2)]
    expected = predict_from_file(recognizer, b"".join(streams), tmp_path)
    cumulative_counts = (len(predict_from_stream(recognizer, streams[0])), len(expected))
    radar_descriptor = create_pseudo_terminal(tmp_path / "port")
    command = build_argv(f"millitune live {gesture_model} --port port")
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as process:
        try:
            for stream, event_count in zip(streams, cumulative_counts, strict=True):
                assert any("Listening" in line for line in iter(process.stderr.readline, ""))
                with os.fdopen(radar_descriptor, "wb") as radar:
                    radar.write(stream)
                    radar.flush()
                    lines += [process.stdout.readline() for _ in range(event_count - len(lines))]
                    radar_descriptor = create_pseudo_terminal(tmp_path / "port")
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == ("", 130)
    events = parse_event_lines(lines)
    assert len(expected) > 8
    assert [(event["label"], event["first_frame"]) for event in events] == [
        (approximate.expected["label"], approximate.expected["first_frame"]) for approximate in expected
    ]
    assert events[:4] == expected[:4]


PRINT_KERNELS_COMPILED_AFTER_LOAD = """
import gc, sys, numba, numpy as np
from pipelines.inference.recognizer import Recognizer
from tests.gestures import join_with_pauses, simulate_gesture

def list_compiled_signatures():
    kernels = [value for value in gc.get_objects() if type(value) is KERNEL_TYPE]
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

KERNEL_TYPE = type(numba.njit(lambda: 0))
live = Recognizer.load(sys.argv[1]).live()
compiled_at_load = list_compiled_signatures()
rng = np.random.default_rng(0)
frames = join_with_pauses(simulate_gesture("push", rng) for _ in range(3))
predictions = [live.push(frame, number) for number, frame in enumerate(frames)]
assert compiled_at_load and any(prediction.is_action for prediction in predictions)
print(*(name for name, _ in list_compiled_signatures() - compiled_at_load), end="")
"""


def test_no_kernel_compiles_after_load(gesture_model):
    command = [sys.executable, "-c", PRINT_KERNELS_COMPILED_AFTER_LOAD, gesture_model]
    assert subprocess.check_output(command, cwd=PROJECT_ROOT, text=True) == ""


def test_memory_use_is_constant(recognizer):
    listener = PacketListener(recognizer, "", Source(), lambda event: None)
    stream = simulate_noisy_stream(0)
    block_counts = []
    for repeat_count in (3, 30):
        for _ in range(repeat_count):
            listener.feed(stream)
        gc.collect()
        block_counts.append(sys.getallocatedblocks())
    assert block_counts[1] - block_counts[0] < 100


@pytest.fixture
def gesture_frames():
    rng = np.random.default_rng(0)
    return join_with_pauses(simulate_gesture(label, rng) for label in GESTURE_DISPLACEMENTS)


def test_faster_radar_is_resampled_and_slower_radar_is_rejected(recognizer, gesture_frames):
    model = recognizer.with_rules(ZERO_THRESHOLDS)
    expected = predict_from_stream(model, encode_frames(gesture_frames))
    tripled_frames = [frame for frame in gesture_frames for _ in range(3)][1:]
    assert len(expected) == 3
    assert predict_from_stream(model, encode_frames(tripled_frames), fps=30) == expected
    with pytest.raises(InputError, match="only 5"):
        predict_from_stream(model, encode_frames(gesture_frames), fps=5)


def test_frames_are_rotated_to_the_boresight_of_training(recognizer, gesture_frames, tmp_path):
    model = recognizer.with_rules(ZERO_THRESHOLDS)
    expected = predict_from_stream(model, encode_frames(gesture_frames))
    x_facing_model = replace(model, sensor=replace(model.sensor, boresight_axis="x", units="cm"))
    stream = encode_frames(frame[:, [1, 0, 2, 3, 4]] * [-1, 1, 1, 1, 1] for frame in gesture_frames)
    assert predict_from_stream(x_facing_model, stream) == expected
    assert predict_from_file(x_facing_model, stream, tmp_path) == expected


def test_missing_channel_is_named(recognizer):
    items = {1: encode_floats(np.ones((3, 5)))[1]}
    with pytest.raises(InputError, match="needs intensity"):
        predict_from_stream(recognizer, b"".join(encode_out_of_box_packet(number, 3, items) for number in range(30)))


def test_missing_port_is_named(gesture_model, tmp_path):
    process = run_command(f"millitune live {gesture_model} --port nowhere", tmp_path)
    assert (process.returncode, process.stdout) == (2, "")
    assert "cannot open nowhere" in process.stderr


RUN_CLI_WITHOUT_MODULES = """
import sys
class ImportBlocker:
    def find_spec(name, *_):
        if name in {blocked_modules}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, ImportBlocker)
import cli
cli.main()
"""


def read_dependencies(project_directory):
    return set(tomllib.loads((project_directory / "pyproject.toml").read_text())["project"]["dependencies"])


def list_modules_missing_from_small_install():
    full_dependencies = read_dependencies(PROJECT_ROOT)
    small_dependencies = read_dependencies(PROJECT_ROOT / "runtime")
    assert small_dependencies < full_dependencies
    omitted = {requirement.partition(">")[0] for requirement in full_dependencies - small_dependencies}
    return {
        module
        for module, distributions in packages_distributions().items()
        if {name.lower().replace("_", "-") for name in distributions} & omitted
    }


def test_network_runs_in_the_small_install(tmp_path):
    blocked_modules = list_modules_missing_from_small_install()
    assert {"torch", "optuna", "scipy", "sklearn", "pyarrow"} < blocked_modules

    workspace = millitune.Workspace(make_gesture_dataset(3, 4), out=tmp_path / "runs")
    result = millitune.ablate(workspace, millitune.AblationRequest(("temporal",), ("track+static",), folds=1, epochs=1))
    ExportCandidate.select(result, workspace.out).recognizer.save(tmp_path / "model")
    torch_recognizer = replace(Recognizer.load(tmp_path / "model"), graph=None)
    stream = simulate_noisy_stream(0)
    expected = predict_from_file(torch_recognizer, stream, tmp_path)

    def run_in_small_install(arguments, standard_input=b""):
        command = [sys.executable, "-c", RUN_CLI_WITHOUT_MODULES.format(blocked_modules=blocked_modules)]
        return subprocess.run([*command, *arguments.split()], cwd=tmp_path, input=standard_input, capture_output=True)

    process = run_in_small_install("live model --port -", stream)
    assert process.returncode == 0, process.stderr.decode()
    assert expected
    assert parse_event_lines(process.stdout.splitlines()) == expected
    rows = "".join(f"{frame},0.5,2,1,0,9\n" for frame in range(9))
    (tmp_path / "a.csv").write_text(f"frame,x,y,z,doppler,snr\n{rows}")
    assert b"0 events" in run_in_small_install("predict model --data a.csv").stdout
    assert b"full install" in run_in_small_install("tune dbscan").stderr
