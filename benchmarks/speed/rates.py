"""The measurements of speed."""

from statistics import median

from benchmarks.speed import rig
from benchmarks.speed.load import SLOW, percentile
from benchmarks.speed.rounds import Measure


def delivered(run):
    return run.delivered_per_second


def median_arrival(run):
    return percentile(run.arrivals.values(), 50)


async def end_to_end(bench):
    with bench.hookyard() as ours, rig.Reference(bench.servers, bench.load.url("one")) as reference:
        await bench.warm(ours, reference)
        pids = ours.pids | {"Kafka": bench.servers.brokers[0].pid, "PostgreSQL": bench.servers.postgres.pid}
        lags, costs = [], []

        async def watched():
            before = {name: rig.cpu_seconds(pid) for name, pid in pids.items()}
            run = await bench.load.send(ours.port, bench.real, bench.events)
            lags.append(await rig.audit_lag(ours))
            costs.append({name: (rig.cpu_seconds(pid) - before[name]) / run.count * 1e6 for name, pid in pids.items()})
            return run

        real = Measure("Delivered, real payloads", delivered, "/s", 0.9)
        yield await bench.compare(watched, bench.sending(reference, bench.real), real)
        each = ", ".join(f"{name.partition('#')[0]} {median(cost[name] for cost in costs):.0f}" for name in pids)
        bench.notes.append(f"CPU for each real event, in µs: {each}.")
        bench.notes.append(f"The audit log was complete at most {max(lags):.1f} s after the last delivery.")

        sides = [bench.sending(side, bench.small) for side in (ours, reference)]
        yield await bench.compare(*sides, Measure("Delivered, 1 KB bodies", delivered, "/s", 0.7))


async def arrival(bench):
    def time_of(what, figure, target):
        return Measure(what, figure, "ms", target, at_most=True)

    with bench.hookyard() as ours, rig.Reference(bench.servers, bench.load.url("one")) as reference:
        await bench.warm(ours, reference)
        yield await bench.compare(
            *(bench.sending(side, bench.real, bench.events // 10, rate=300) for side in (ours, reference)),
            time_of("At 300 a second: arrival, median", median_arrival, 1.25),
            time_of("At 300 a second: arrival, 99th percentile", lambda run: percentile(run.arrivals.values(), 99), 2),
            time_of("At 300 a second: answer, median", lambda run: percentile(run.answers, 50), 1.5),
            time_of("At 300 a second: answer, 99th percentile", lambda run: percentile(run.answers, 99), 2),
        )
        yield await bench.compare(
            *(bench.sending(side, bench.real, max(5, bench.events // 150), rate=20) for side in (ours, reference)),
            time_of("At 20 a second: arrival, median", median_arrival, 1.25),
        )


async def ingress_alone(bench):
    with (
        bench.hookyard(processes=[("ingress",)]) as ours,
        rig.Reference(bench.servers, "", stages=["ingress"]) as reference,
    ):
        ours.run("migrate")  # So that it looks for duplicates, as it does in service.
        await bench.warm(ours, reference, copies=0)
        yield await bench.compare(
            *(bench.sending(side, bench.real, copies=0) for side in (ours, reference)),
            Measure("Accepted, ingress alone", lambda run: run.accepted_per_second, "/s", 0.75),
        )


async def bad_neighbours(bench):
    def beside(*kinds):
        return {"one": bench.to("one")} | {f"n{n}": bench.to(f"{kind}{n}") for n, kind in enumerate(kinds * 5)}

    async def among(*kinds):
        # Started for each run, so that one side's hanging and retrying is not charged to the other.
        with bench.hookyard(beside(*kinds)) as gateway:
            await bench.load.send(gateway.port, bench.real, bench.events // 120, rate=50)
            return await bench.load.send(gateway.port, bench.real, bench.events // 40, rate=50)

    yield await bench.compare(
        lambda: among("hang", "fail"),
        lambda: among("other", "other"),
        Measure(
            "Arrival beside five that hang and five that fail", median_arrival, "ms", 2, True, "beside ten healthy"
        ),
    )


async def ten_destinations(bench):
    with bench.hookyard({f"d{n}": bench.to(f"d{n}") for n in range(10)}) as ten, bench.hookyard() as one:
        await bench.warm(ten, copies=10)
        await bench.warm(one)
        yield await bench.compare(
            bench.sending(ten, bench.real, bench.events // 5, copies=10),
            bench.sending(one, bench.real),
            Measure("Deliveries, to ten destinations", delivered, "/s", 1, beside_is="to one"),
        )


async def slow_destination(bench):
    def rate(run):
        """The last 256 arrive at the start of their 200 ms, so those are added."""
        return run.count / (run.last_arrival - run.first_arrival + SLOW)

    with bench.hookyard({"slow": bench.to("slow", concurrency=256)}) as gateway:
        yield await bench.compare(
            bench.sending(gateway, bench.real, bench.events // 2),
            256 / SLOW,
            Measure("Delivered, 200 ms and concurrency 256", rate, "/s", 0.9, beside_is="the most possible"),
        )


async def with_retries(bench):
    destinations = {
        "one": bench.to("one", sources=["bench"]),
        "down": bench.to("fail", sources=["doomed"], retry=["2h"], pause_after="never"),
    }
    with bench.hookyard(destinations, sources=("bench", "doomed")) as full, bench.hookyard() as empty:
        await bench.load.send(full.port, bench.small, bench.letters, copies=0, source="doomed")
        await rig.audit_lag(full)
        await bench.warm(full, empty)
        yield await bench.compare(
            *(bench.sending(side, bench.real) for side in (full, empty)),
            Measure(f"Delivered, {bench.letters:,} retries waiting", delivered, "/s", 0.8, beside_is="none waiting"),
        )


async def two_of_each(bench):
    stages = ("ingress", "fanout", "delivery")
    processes = [*((stage,) for stage in stages * 2), ("retry", "audit")]
    destinations = {"one": bench.to("one", partitions=2)}

    async def cpu_used():
        before = {name: rig.cpu_seconds(pid) for name, pid in gateway.pids.items()}
        await bench.load.send(gateway.port, bench.real, bench.events // 2)
        return {name: rig.cpu_seconds(pid) - before[name] for name, pid in gateway.pids.items()}

    def balance(stage):
        def share(used):
            both = [seconds for name, seconds in used.items() if name.startswith(stage)]
            return 100 * min(both) / max(both)

        return Measure(f"Two of {stage}: CPU of the less busy", share, "%", 0.7, beside_is="the busier")

    with bench.hookyard(destinations, processes=processes, kafka={"partitions": 2}) as gateway:
        await bench.warm(gateway)
        yield await bench.compare(cpu_used, 100, *map(balance, stages))
