"""Tests with a real scheduler and workers, which listen on loopback, as do their dashboards."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from distributed import Client, Future, LocalCluster, get_worker, wait
from support import make_labelled_stripes, posix_only, run_cli, write_image
from views import make_textured_image

import orderless
from orderless import ClusterError, SettingError
from orderless._runtime import cluster
from orderless._runtime.parallel import map_batches

pytestmark = posix_only
DASK_COMMAND = sys.executable, "-m", "dask"
LOOPBACK_OPTIONS = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"


@pytest.fixture
def process_cluster(tmp_path):
    """Yield a client, the scheduler process and two worker processes."""
    scheduler_file = tmp_path / "scheduler.json"
    options = "--scheduler-file", scheduler_file, *LOOPBACK_OPTIONS
    scheduler_command = [*DASK_COMMAND, "scheduler", *options, "--port", "0"]
    worker_command = [*DASK_COMMAND, "worker", *options, "--nthreads", "1", "--no-nanny"]
    worker_directory = tmp_path / "workers"
    worker_directory.mkdir()
    processes = [
        subprocess.Popen(command, cwd=worker_directory, stderr=subprocess.DEVNULL)
        for command in (scheduler_command, worker_command, worker_command)
    ]
    try:
        with Client(scheduler_file=str(scheduler_file), timeout=60, set_as_default=False) as client:
            client.wait_for_workers(n_workers=2, timeout=60)
            yield client, processes[0], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run_all_tasks(directory, name):
    """Train, encode, predict, evaluate and search in `directory`, and return the results."""
    images, labels = orderless.read_dataset("photos")
    model = orderless.recipe(n_words=2).fit(images, labels)
    orderless.save(model, name)
    index = orderless.ImageIndex(f"{name}-index")
    index.add(orderless.find_images("images"))
    frozen_index = orderless.ImageIndex(f"{name}-frozen", index.folder)
    frozen_index.add([make_textured_image(1), "images/0.png"])
    splits = orderless.folds(labels, 2)
    return (
        (directory / name).read_bytes(),
        model.transform(images).tolist(),
        list(map(str, model.predict_each([*images, "missing.png"]))),
        orderless.evaluate(orderless.recipe("spm", n_words=9), images, labels, splits),
        [match.figures(places=True) for match in frozen_index.search(make_textured_image(0))],
    )


def count_executed_tasks(client):
    """Return the number of tasks that each worker has executed."""
    return list(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_cluster_matches_local_results_and_handles_process_failures(
    process_cluster, photos, monkeypatch
):
    client, scheduler, workers = process_cluster
    directory = photos.parent
    monkeypatch.chdir(directory)  # Paths are relative, and the workers run in another directory.
    write_image(directory / "images" / "0.png", make_textured_image(0))

    with orderless.using(scheduler=client):
        remote_results = run_all_tasks(directory, "remote")
    assert remote_results == run_all_tasks(directory, "local")
    task_counts = count_executed_tasks(client)
    assert min(task_counts) > 0

    # The command line also submits its batches to the workers.
    address = client.scheduler.address
    process = run_cli("predict", "local", "photos", "--json", "--scheduler", address)
    _, expected_labels = orderless.read_dataset("photos")
    assert [json.loads(line)["label"] for line in process.stdout.splitlines()] == expected_labels
    assert sum(count_executed_tasks(client)) > sum(task_counts)

    encoder = orderless.load("local").encoder_
    distinct_images, _ = make_labelled_stripes(range(5))
    images = distinct_images * 150
    with orderless.using(scheduler=client):
        # The remaining worker recomputes the batches of a killed one.
        vectors = encoder.transform_each(images)
        first_vector = next(vectors)
        workers[0].kill()
        all_vectors = [first_vector, *vectors]
        expected_vectors = np.tile(encoder.transform(distinct_images), (150, 1))
        np.testing.assert_array_equal(all_vectors, expected_vectors)
        assert len(client.nthreads()) == 1

        # Without `allow_cluster`, batches run in this process.
        assert set(map_batches(lambda batch: os.getpid(), range(3), max_size=1)) == {os.getpid()}

        # The last worker dies while finished results are being fetched from it.
        monkeypatch.setattr(cluster, "_WORKER_TIMEOUT_SECONDS", 0.2)
        monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.2)
        vectors = encoder.transform_each(images)
        next(vectors)
        with client.as_current():
            wait([Future(key, client) for key in list(client.futures)], timeout=60)
        workers[1].send_signal(signal.SIGSTOP)
        threading.Timer(0.1, workers[1].kill).start()
        with pytest.raises(ClusterError, match="no worker"):
            list(vectors)

        # The scheduler stops responding, and then the client is closed.
        monkeypatch.setattr(cluster, "_SCHEDULER_TIMEOUT_SECONDS", 0.2)
        scheduler.send_signal(signal.SIGSTOP)
        with pytest.raises(ClusterError, match="no longer responds"):
            encoder.transform(images)
        scheduler.send_signal(signal.SIGCONT)
        client.close()
        with pytest.raises(ClusterError, match="no longer responds"):
            encoder.transform(images)


def test_error_message_names_an_invalid_address(photos, model_file):
    address = "nothing://127.0.0.1:1"
    process = run_cli("predict", model_file, photos, "--scheduler", address, status=1)
    assert f"{address}: no Dask scheduler" in process.stderr


@pytest.fixture
def empty_cluster():
    """Yield a cluster without workers. Those that it starts are threads of this process."""
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=0, threads_per_worker=1, processes=False, **loopback
    ) as local_cluster:
        yield local_cluster


def get_worker_name(batch):
    time.sleep(0.02)
    return get_worker().name


@pytest.mark.parametrize("use_address", [False, True])
def test_adaptive_cluster_scales_up_from_zero_workers(use_address, empty_cluster):
    empty_cluster.adapt(minimum=0, maximum=1, interval="50ms")
    scheduler = empty_cluster.scheduler_address if use_address else empty_cluster
    with orderless.using(scheduler=scheduler):
        assert sum(map_batches(sum, range(100), max_size=2, allow_cluster=True)) == 4950
    assert empty_cluster.status.name == "running"


def test_adaptive_cluster_scales_up_with_short_batches(empty_cluster):
    empty_cluster.adapt(minimum=0, maximum=2, interval="50ms", target_duration="500ms")
    worker_names = set()
    with orderless.using(scheduler=empty_cluster):
        for name in map_batches(get_worker_name, range(4000), max_size=1, allow_cluster=True):
            worker_names.add(name)
            if len(worker_names) == 2:
                break
    assert len(worker_names) == 2


def test_using_rejects_a_closed_cluster_and_an_invalid_type(empty_cluster):
    empty_cluster.close()
    with (
        pytest.raises(ClusterError, match="no Dask scheduler"),
        orderless.using(scheduler=empty_cluster),
    ):
        pass
    with (
        pytest.raises(SettingError, match="or an address, not 8786"),
        orderless.using(scheduler=8786),
    ):
        pass
