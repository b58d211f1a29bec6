"""Validate fastls on a GPU, offline: the GPU tests, compute-sanitizer, and every GPU benchmark beside its peers.

    FASTLS_DATA=... python -m benchmarks.validate_gpu

The tests, the sanitizers and the warm-up of every benchmark run concurrently. The benchmarks are then timed one at a
time, with all other processes suspended. A failure or a timeout ends only its own process. Results are merged into
<GPU name>.json as they arrive, and all output goes to <GPU name>.log. The exit status is 0 if every check passed and
every target was met.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

READY, RESULT = "fastls-worker-ready", "fastls-worker-result"

ROOT = Path(__file__).parents[1]
STAGES = ("tests", "sanitizer", "benchmarks")
# In the order in which they are timed. The value says whether the CPU peers are limited to two threads.
CASES = {
    "gac_photo": True,
    "cutout": True,
    "probabilistic_level_set": True,
    "probabilistic_snake": True,
    "gac_batch": True,
    "gac_large": True,
    "dropins": True,
    "table2": False,
    "profile": True,
    "command_line": False,
    "crossover": False,
    "gac_converged": True,
    "chan_vese": True,
}
CONCURRENT_PHASE_FRACTION = 0.55
SHUTDOWN_SECONDS = 4


class Report:
    """The results file and the log, both written incrementally and from several threads."""

    def __init__(self, path, environment):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.results, self.start_time = path, {}, time.monotonic()
        self._environment, self._lock = environment, threading.Lock()
        self._previous_results = json.loads(path.read_bytes())["results"] if path.exists() else {}
        self._log = path.with_suffix(".log").open("w", encoding="utf-8", buffering=1)

    def write_log(self, source, line):
        with self._lock:
            self._log.write(f"{time.monotonic() - self.start_time:5.1f} [{source}] {line.rstrip()}\n")

    def add_result(self, name, result):
        with self._lock:
            self.results[name] = result | {"date": datetime.now(UTC).isoformat(timespec="minutes")}
            contents = {"environment": self._environment, "results": self._previous_results | self.results}
            partial_path = self.path.with_suffix(".partial")
            partial_path.write_text(json.dumps(contents, indent=1) + "\n", "utf-8")
            partial_path.replace(self.path)
            print(format_result(name, result), flush=True)


def format_result(name, result):
    parts = []
    for label, seconds in result.get("median_seconds", {}).items():
        speedup, target = result["speedups"].get(label), result["targets"].get(label)
        ratio = f" ({speedup:.3g}x{f', target {target}x' if target else ''})" if speedup else ""
        parts.append(f"{label} {seconds * 1e3:.3f} ms{ratio}")
    parts += [
        f"{kernel[:24]} {item['count']}: {item['milliseconds']:.2f} ms"
        for kernel, item in list(result.get("kernels", {}).items())[:3]
    ]
    parts += [f"{count} {outcome}" for outcome, count in result.get("counts", {}).items()]
    parts += [f"{label}: {error[:100]}" for label, error in list(result.get("errors", {}).items())[:8]]
    status = "" if result["status"] == "passed" else f" {result['status'].upper()}"
    return f"{name}:{status} {'; '.join(parts) or result['status']}"


class Job:
    """A subprocess in its own process group, whose output goes to the report."""

    def __init__(self, name, command, report, **environment):
        self.name, self.lines, self.is_ready, self._report = name, [], threading.Event(), report
        self.process = subprocess.Popen(
            [str(argument) for argument in command],
            cwd=ROOT,
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def _read_output(self):
        for line in self.process.stdout:
            if line.strip():
                self.lines.append(line.rstrip())
                self._report.write_log(self.name, line)
            if line.startswith(RESULT):
                try:
                    self._report.add_result(*json.loads(line.removeprefix(RESULT)).popitem())
                except ValueError:
                    self._report.add_result(f"output/{self.name}", {"status": "failed", "errors": {"bad JSON": line}})
            if line.startswith(READY):
                self.is_ready.set()
        self.is_ready.set()

    def send_signal(self, number):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def wait_until(self, deadline):
        """Return the job's status, after ending it if it is still running at `deadline`."""
        try:
            status = "failed" if self.process.wait(max(deadline - time.monotonic(), 0)) else "passed"
        except subprocess.TimeoutExpired:
            status = "timeout"
            self.send_signal(signal.SIGINT)  # On SIGINT pytest reports the failures so far.
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(SHUTDOWN_SECONDS / 2)
            self.send_signal(signal.SIGKILL)
        self._reader.join(1)
        return status


def describe_environment(is_dry_run):
    environment = {"gpu": "emulator", "cpu_count": os.cpu_count(), "python": sys.version.split()[0]}
    if not is_dry_run:
        import cupy

        environment["gpu"] = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        environment |= {"driver": cupy.cuda.runtime.driverGetVersion(), "cupy": cupy.__version__}
    with suppress(OSError, TypeError):
        environment["cpu"] = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    for package in ("numpy", "numba", "torch", "jax", "cucim-cu13", "cucim-cu12"):
        with suppress(metadata.PackageNotFoundError):
            environment[package] = metadata.version(package)
    return environment


def summarise_tests(lines):
    matches = [re.match(r"\[gw\d+\] \[ *\d+%\] (\w+) (.*)", line) for line in lines]
    outcomes = {match[2].strip(): match[1].lower() for match in matches if match}
    errors = {test: outcome for test, outcome in outcomes.items() if outcome in ("failed", "error")}
    return {"counts": Counter(outcomes.values()), "errors": errors}


def run_stages(arguments, report, jobs):
    """Run the selected stages, and append each process to `jobs` so that the caller can end it."""
    deadline = report.start_time + arguments.timeout - SHUTDOWN_SECONDS
    fraction = CONCURRENT_PHASE_FRACTION if "benchmarks" in arguments.stages else 1
    concurrent_deadline = report.start_time + fraction * (deadline - report.start_time)
    worker = [sys.executable, "-m", "benchmarks.gpu_worker", *["--dry-run"] * arguments.dry_run]
    two_threads = {"FASTLS_THREADS": "2", "OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    if "tests" in arguments.stages:
        options = ["-m", "gpu", "-k", arguments.k, "-n", arguments.jobs, "--dist=worksteal", "--skip-unavailable"]
        command = [sys.executable, "-m", "pytest", *options, "-v", "--tb=short", "--continue-on-collection-errors"]
        jobs.append(Job("tests", command, report, **two_threads))
    for tool in ("memcheck", "racecheck") if "sanitizer" in arguments.stages else ():
        search_path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
        if executable := shutil.which("compute-sanitizer", path=search_path):
            # CuPy probes the driver with calls that fail by design.
            options = ["--tool", tool, "--error-exitcode=1", "--print-limit=20", "--report-api-errors=no"]
            # racecheck warns about a scan in CuPy's own `nonzero`.
            options += ["--kernel-name-exclude", "kns=cupy_nonzero"] * (tool == "racecheck")
            jobs.append(Job(tool, [executable, *options, *worker, "sanitizer"], report, **two_threads))
        else:
            report.add_result(tool, {"status": "failed", "errors": {"compute-sanitizer": "not found on PATH"}})
    checks = list(jobs)
    for case in arguments.cases if "benchmarks" in arguments.stages else ():
        jobs.append(Job(case, [*worker, case], report, **(two_threads if CASES[case] else {})))
    workers = jobs[len(checks) :]

    for job in checks:
        status = job.wait_until(concurrent_deadline)
        details = summarise_tests(job.lines) if job.name == "tests" else {"summary": job.lines[-1:]}
        report.add_result(job.name, {"status": status, **details})
    for job in workers:
        job.is_ready.wait(max(concurrent_deadline - time.monotonic(), 0))
    for job in workers:
        job.send_signal(signal.SIGSTOP)
    workers.sort(key=lambda job: not job.is_ready.is_set())
    for index, job in enumerate(workers):
        job.send_signal(signal.SIGCONT)
        with suppress(OSError):
            job.process.stdin.close()
        # A case may take three times its share of the remaining time, since most need far less than theirs.
        now = time.monotonic()
        if now < deadline:
            status = job.wait_until(now + (deadline - now) * min(3 / (len(workers) - index), 1))
        else:
            status = "timeout"
            job.send_signal(signal.SIGKILL)
        errors = {"output": job.lines[-1]} if status == "failed" and job.lines else {}
        report.add_result(f"case/{job.name}", {"status": status, "errors": errors})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES, help="default: all")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="the benchmarks; default: all")
    parser.add_argument("-k", default="", help="a pytest expression that selects among the GPU tests")
    parser.add_argument("--jobs", type=int, default=max(os.cpu_count() // 2, 1), help="the number of pytest workers")
    parser.add_argument("--timeout", type=float, default=530, help="in seconds, for the whole run; default: 530")
    parser.add_argument("--output-directory", type=Path, default=ROOT / "benchmarks" / "results")
    parser.add_argument("--dry-run", action="store_true", help="check this script on tiny inputs, in the emulator")
    arguments = parser.parse_args()
    try:
        environment = describe_environment(arguments.dry_run)
    except (ImportError, RuntimeError) as error:
        parser.exit(1, f"no usable GPU: {error}\n")
    file_name = re.sub(r"\W+", "-", environment["gpu"]).lower() + ".json"
    report, jobs = Report(arguments.output_directory / file_name, environment), []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Children would inherit an ignored SIGINT.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if "FASTLS_DATA" in os.environ:
        os.environ["FASTLS_DATA"] = os.path.abspath(os.environ["FASTLS_DATA"])
    os.environ.update(HF_HUB_OFFLINE="1", XLA_PYTHON_CLIENT_PREALLOCATE="false", PYTHONUNBUFFERED="1")
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as os.environ["TMPDIR"]:
        try:
            run_stages(arguments, report, jobs)
        finally:
            for job in jobs:
                job.send_signal(signal.SIGKILL)
    statuses = Counter(result["status"] for result in report.results.values())
    print(f"{dict(statuses)} in {time.monotonic() - report.start_time:.0f} s; saved {report.path}")
    return int(set(statuses) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
