"""Fills the cache with what takes longest to fetch, so that no test has to wait for it."""

from concurrent.futures import ThreadPoolExecutor

from rig import artifacts


def main() -> None:
    with ThreadPoolExecutor() as pool:
        go, node = pool.submit(artifacts.go_program), pool.submit(artifacts.node_modules)
        artifacts.broker_classpath(artifacts.NEWEST_KAFKA)
        artifacts.broker_classpath(artifacts.REFERENCE_KAFKA)
        artifacts.client_classpath(artifacts.NEWEST_KAFKA)
        artifacts.connect_classpath()
        artifacts.unpacked("haproxy")
    go.result()
    node.result()


if __name__ == "__main__":
    main()
