"""Caches all pods, with the defaults."""

from controller import Kind, Manager, logs

POD = Kind("v1", "Pod")


def main() -> None:
    manager, count = Manager("cache"), 0

    def on_pod(_: object) -> None:
        nonlocal count
        count += 1

    async def report() -> None:
        print(count, flush=True)

    manager.watch(POD).subscribe(on_pod)
    manager.add(report)
    logs.configure("error")
    print("loaded", flush=True)
    manager.serve()


if __name__ == "__main__":
    main()
