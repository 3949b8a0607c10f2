"""The patches for what differs from run to run: the clock, random numbers, and the order of threads and tasks."""

from __future__ import annotations

from blackbox.capture import (
    bulk_draws,
    clock_random,
    concurrency,
    fake_clocks,
    numpy_random,
    queues,
    races,
    secret_draws,
    sleeps,
    temporary,
    trio_tasks,
)
from blackbox.capture.patch_table.groups import Library, PatchGroup, When, each
from blackbox.capture.patching import Patch

_CLOCKS = "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time process_time_ns"
_UUIDS = ("uuid1", "uuid4", "uuid6", "uuid7")
# Not the last-in, first-out kinds: those pool resources, such as connections, rather than carry work.
_QUEUES = ("queue:Queue.", "queue:PriorityQueue.", "asyncio:Queue.", "asyncio:PriorityQueue.")

GROUPS = (
    PatchGroup(
        "clock",
        When.RUN,
        [
            *(Patch(f"time:{name}", clock_random.read_clock(name), skips_requests=True) for name in _CLOCKS.split()),
            Patch("time:localtime", clock_random.localtime),
            Patch("time:gmtime", clock_random.gmtime),
            Patch("time:ctime", clock_random.ctime),
            Patch("time:asctime", clock_random.asctime),
            Patch("time:strftime", clock_random.strftime),
            Patch("time:sleep", sleeps.sleep),
            Patch("datetime:datetime.now", replace=clock_random.calendar_method),
            Patch("datetime:datetime.utcnow", replace=clock_random.calendar_method, optional=True),
            Patch("datetime:date.today", replace=clock_random.calendar_method),
        ],
    ),
    PatchGroup(
        "random",
        When.RUN,
        [
            *(Patch(f"uuid:{name}", clock_random.read_uuid(name), optional=True, in_place=True) for name in _UUIDS),
            # Every method of every generator draws from these, however it was imported.
            Patch("random:Random.random", clock_random.draw_float),
            Patch("random:Random.getrandbits", clock_random.draw_bits),
            *each("random:Random.", "shuffle sample choices", bulk_draws.draw_many, in_place=True),
            Patch("random:Random.seed", clock_random.seed, always=True),
            *(Patch(f"random:{name}", replace=clock_random.bind_again) for name in ("random", "getrandbits", "seed")),
        ],
    ),
    PatchGroup(
        "freezegun",
        When.RUN,
        [
            *(
                Patch(f"freezegun.api:real_{name}", replace=fake_clocks.pythons_own)
                for name in fake_clocks.FROZEN_FUNCTIONS.split()
            ),
            Patch("freezegun.api:_real_time_object_ids", replace=fake_clocks.with_ids_of_pythons_own),
            Patch("freezegun.api:_freeze_time.start", fake_clocks.start_freezing, always=True),
            Patch("freezegun.api:_freeze_time.stop", fake_clocks.stop_freezing, always=True),
        ],
        Library("freezegun", "freezegun.api"),
    ),
    PatchGroup(
        "time-machine",
        When.RUN,
        each("_time_machine:", "patch unpatch", fake_clocks.travel, always=True),
        Library("time-machine", "_time_machine"),
    ),
    PatchGroup(
        "secrets",
        When.RUN,
        [
            Patch("os:urandom", secret_draws.draw_bytes),
            Patch("secrets:token_bytes", secret_draws.draw_bytes, in_place=True),
            Patch("secrets:randbelow", secret_draws.draw_number, in_place=True),
            Patch("secrets:randbits", secret_draws.draw_number),
            Patch("secrets:choice", secret_draws.draw_choice),
            *each("random:SystemRandom.", "randint randrange", secret_draws.draw_number),
            Patch("random:SystemRandom.choice", secret_draws.draw_choice),
        ],
    ),
    PatchGroup(
        "temporary names",
        When.RUN,
        [
            Patch("tempfile:mkdtemp", temporary.make_folder, in_place=True),
            Patch("tempfile:mktemp", temporary.make_name, in_place=True),
            Patch("tempfile:_mkstemp_inner", temporary.make_file),
            Patch("tempfile:_RandomNameSequence.__next__", temporary.next_name),
        ],
    ),
    PatchGroup(
        "numpy",
        When.RUN,
        [
            *each("numpy.random:Generator.", numpy_random.METHODS, numpy_random.draw, optional=True),
            *each("numpy.random:RandomState.", numpy_random.METHODS, numpy_random.draw, optional=True),
            *(
                Patch(f"numpy.random:{name}", replace=numpy_random.bind_again, optional=True)
                for name in numpy_random.METHODS.split()
            ),
        ],
        Library("numpy", "numpy.random"),
        rebinds=True,
    ),
    PatchGroup(
        "trio",
        When.RUN,
        [
            Patch("trio:Nursery.start_soon", trio_tasks.start_soon),
            Patch("trio:Nursery.start", trio_tasks.start),
            Patch("trio:CancelScope.__enter__", trio_tasks.enter_cancel_scope),
            Patch("trio.to_thread:run_sync", trio_tasks.run_on_thread),
            Patch("trio:sleep", trio_tasks.sleep),
            Patch("trio:current_time", trio_tasks.read_clock),
        ],
        Library("trio", "trio", "Nursery"),
        rebinds=True,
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
            Patch("asyncio:BaseEventLoop.call_at", concurrency.call_at, skips_requests=True),
            Patch("asyncio:BaseEventLoop.time", sleeps.read_loop_clock, skips_requests=True),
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
