"""Prints the tables of docs/performance.md. A ratio above 1 means that schuss is faster."""

import argparse

import cluster_tables
import fit_tables
import step_tables
import torch_tables
from bridge import library


def main() -> None:
    tables = {
        table.__name__: table
        for table in (
            *step_tables.TABLES,
            *fit_tables.TABLES,
            *torch_tables.TABLES,
            *cluster_tables.TABLES,
        )
    }
    parser = argparse.ArgumentParser(
        prog="./run bench --peers",
        description=__doc__,
        epilog="\n".join(f"{name:10}{table.__doc__}" for name, table in tables.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    chosen = parser.parse_args().tables
    print(f"Target {library.target_name().decode()}, two threads. ns are for each parameter.")
    for name in chosen:
        tables[name]()


if __name__ == "__main__":
    main()
