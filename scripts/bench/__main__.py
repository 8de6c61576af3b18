"""usage: python -m bench [NAME...]    Runs the benchmarks; exits 1 if a target is missed."""

import importlib
import pkgutil
import sys

import bench


def main(chosen: list[str]) -> int:
    names = [module.name for module in pkgutil.iter_modules(bench.__path__)]
    modules = {name: importlib.import_module(f"bench.{name}") for name in names if name[0] != "_"}
    known = [name for name, module in modules.items() if hasattr(module, "run")]
    if unknown := set(chosen) - set(known):
        sys.exit(f"no benchmark {', '.join(sorted(unknown))}; there are: {', '.join(known)}")
    missed = 0
    for name in chosen or known:
        print(f"{name}: {(modules[name].__doc__ or '').splitlines()[0]}", flush=True)
        for row in modules[name].run():
            print(row, flush=True)
            missed += not row.met()
    print(f"{missed} target(s) missed" if missed else "all targets met")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
