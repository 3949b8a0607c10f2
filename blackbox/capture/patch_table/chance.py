"""The patches for what differs from run to run: the clock, random numbers, and the order of threads and tasks."""

from __future__ import annotations

from blackbox.capture import (
    clock_random,
    concurrency,
    queues,
    races,
)
from blackbox.capture.patch_table.groups import PatchGroup, When, each
from blackbox.capture.patching import Patch

_CLOCKS = "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time process_time_ns"
# Not the last-in, first-out kinds: those pool resources, such as connections, rather than carry work.
_QUEUES = ("queue:Queue.", "queue:PriorityQueue.", "asyncio:Queue.", "asyncio:PriorityQueue.")

GROUPS = (
    PatchGroup(
        "clock",
        When.RUN,
        [
            *(Patch(f"time:{name}", clock_random.read_clock(name)) for name in _CLOCKS.split()),
            Patch("time:localtime", clock_random.localtime),
            Patch("time:gmtime", clock_random.gmtime),
            Patch("time:ctime", clock_random.ctime),
            Patch("time:asctime", clock_random.asctime),
            Patch("time:strftime", clock_random.strftime),
            Patch("time:sleep", clock_random.sleep),
            Patch("datetime:datetime.now", replace=clock_random.calendar_method),
            Patch("datetime:datetime.utcnow", replace=clock_random.calendar_method, optional=True),
            Patch("datetime:date.today", replace=clock_random.calendar_method),
        ],
    ),
    PatchGroup(
        "random",
        When.RUN,
        [
            *(Patch(f"uuid:uuid{n}", clock_random.read_uuid(f"uuid{n}"), optional=True) for n in (1, 4, 6, 7)),
            # Every method of every generator draws from these, however it was imported.
            Patch("random:Random.random", clock_random.draw_float),
            Patch("random:Random.getrandbits", clock_random.draw_bits),
            Patch("random:Random.seed", clock_random.seed, always=True),
            *(Patch(f"random:{name}", replace=clock_random.bind_again) for name in ("random", "getrandbits", "seed")),
        ],
    ),
    PatchGroup(
        "threads and tasks",
        When.RUN,
        [
            Patch("threading:Thread.start", concurrency.start_thread),
            Patch("threading:Thread.join", concurrency.join_thread),
            Patch("threading:Condition.wait", concurrency.wait_for_condition),
            Patch("concurrent.futures:ThreadPoolExecutor.submit", concurrency.submit),
            Patch("concurrent.futures:Future.add_done_callback", concurrency.add_done_callback),
            Patch("asyncio:BaseEventLoop.create_task", concurrency.create_task, always=True),
            Patch("asyncio:BaseEventLoop.call_at", concurrency.call_at),
            Patch("concurrent.futures:wait", races.wait),
            Patch("concurrent.futures:as_completed", races.as_completed),
            Patch("asyncio:wait", races.async_wait),
            Patch("asyncio:as_completed", races.async_as_completed),
        ],
    ),
    PatchGroup(
        "queues",
        When.RUN,
        [
            *(Patch(f"{owner}_put", queues.put) for owner in _QUEUES),
            *(Patch(f"{owner}_get", queues.get, always=True) for owner in _QUEUES),
            *each("queue:SimpleQueue.", "put put_nowait", queues.put),
            *each("queue:SimpleQueue.", "get get_nowait", queues.get, always=True),
        ],
    ),
)
