"""What noting a run's ground costs, and what checking claims costs against hashing their files once."""

from __future__ import annotations

import hashlib
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Report, model_server

EXPERIMENTS, CLAIMS_EACH = 100, 10


def conversation(url: str, noted: bool) -> float:
    """In a new process. The product has no switch for this, so the other side takes the parts out."""
    off = "from blackbox.source import audit, collector; "
    off += "audit.start_listening = collector.collector_for_run = lambda *a: None; "
    code = "import conversation; print(conversation.measure('blackbox', 200, False)['record'])"
    env = os.environ | {"OPENAI_BASE_URL": url}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("conversation.py"), folder)
        return float(subprocess.check_output([sys.executable, "-c", off * (not noted) + code], cwd=folder, env=env))


def checking(data_size: int) -> tuple[float, float]:
    import blackbox
    from blackbox.evidence import staleness
    from blackbox.evidence.gate import Gate
    from blackbox.store import Store

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["BLACKBOX_DIR"] = f"{folder}/.blackbox"
        gate = Gate(Store(), "benchmark")
        for n in range(EXPERIMENTS):
            Path(f"data{n}.bin").write_bytes(random.randbytes(data_size))
            helpers = "".join(f"def helper{k}(x):\n    return x * {k} + {n}\n\n\n" for k in range(CLAIMS_EACH))
            scores = f"[globals()[f'helper{{k}}'](len(open('data{n}.bin', 'rb').read())) for k in range({CLAIMS_EACH})]"
            main = f"def main():\n    open('scores{n}.json', 'w').write(str({scores}))\n\n\nblackbox.run(main)\n"
            Path(f"experiment{n}.py").write_text(f"import blackbox\n\n\n{helpers}{main}")
            subprocess.run([sys.executable, "-B", f"experiment{n}.py"], check=True)
            for k in range(CLAIMS_EACH):
                gate.claim(f"Score {k} of experiment {n}", blackbox.load("last").id, f"scores{n}.json#{k}")
        files, times = [path for path in Path().iterdir() if path.is_file()], []
        for _ in range(15):
            start = time.perf_counter()
            for path in files:
                hashlib.sha256(path.read_bytes()).digest()
            middle = time.perf_counter()
            if [claim.status for claim in staleness.check_claims(Store())] != ["valid"] * EXPERIMENTS * CLAIMS_EACH:
                raise SystemExit("A claim is stale.")
            times.append((time.perf_counter() - middle, middle - start))
        os.chdir("/")
    return tuple(map(statistics.median, zip(*times, strict=True)))


def main() -> None:
    report = Report()
    with model_server() as url:
        pairs = [(conversation(url, True), conversation(url, False)) for _ in range(9)]
    ratio = statistics.median(ours / plain for ours, plain in pairs)
    report.figure("the growing conversation, with its ground / without", f"{ratio:.3f}x", "1.05x", ratio <= 1.05)
    for size in (1_000_000, 10_000):
        check, hashing = checking(size)
        told = f"1,000 claims, {size // 1000:,} KB data files ({check * 1000:.0f} / {hashing * 1000:.0f} ms)"
        report.figure(told, f"{check / hashing:.1f}x", "2x", check <= 2 * hashing)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
