"""Arguments, options and option groups that several subcommands share.

The field names of an option group are the names of the library's keyword arguments.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from prefs_recs.runtime.errors import PrefsError, logger

DEFAULT_MODEL_PATH = Path("model.prefs")
DEFAULT_SPEC = "prefs2vec"
_DATA_SOURCES = (
    "a file, a directory, a glob pattern, a sqlite:// or postgresql:// URL, - for standard input, "
    "'sample', or a data set name such as ml-1m"
)
_DATA_HELP = f"Read the ratings or events from {_DATA_SOURCES}."

DataArgument = Annotated[str, Argument(metavar="DATA", help=_DATA_HELP, show_default=False)]
OptionalDataArgument = Annotated[
    str | None, Argument(metavar="DATA", help=_DATA_HELP, show_default="sample")
]
DataOrModelArgument = Annotated[
    str | None,
    Argument(
        metavar="DATA|MODEL",
        help=f"Load a model file, or read ratings or events from {_DATA_SOURCES}.",
        show_default="model.prefs if it exists, otherwise sample",
    ),
]
ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="Load the model from this file.")]
MetricsOption = Annotated[
    list[str] | None,
    Option(
        "--metric",
        help="Compute this metric, such as ndcg@100, recall@20, gini@10 or rmse. "
        "Repeat the option for several metrics.",
    ),
]
TestFileOption = Annotated[
    str | None,
    Option(
        metavar="DATA", help="Read the test set from this source instead of splitting the data."
    ),
]
SchedulerOption = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on the Dask cluster whose scheduler has this address."),
]
FreshOption = Annotated[
    bool, Option("--fresh", help="Fit every model again instead of reusing cached results.")
]
TrialsOption = Annotated[
    int | None, Option(help="Run this many tuning trials for each model.", show_default="20")
]
SeedOption = Annotated[int, Option(help="Use this random seed for the split and the models.")]


def _create_runtime_option(help_text: str, *flags: str, default: str | bool = False) -> Any:
    """Return an option for the Runtime help panel. `default` is only displayed."""
    return Option(*flags, help=help_text, show_default=default, rich_help_panel="Runtime")


def drop_unset_options(**options: Any) -> dict[str, Any]:
    """Return the options that are not None, so that the others keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


@dataclass
class RuntimeOptions:
    threads: Annotated[
        int | None, _create_runtime_option("Use this many threads.", default="one per core")
    ] = None
    device: Annotated[
        str | None, _create_runtime_option("Compute on this device: cpu or cuda.", default="cpu")
    ] = None

    def to_kwargs(self) -> dict[str, Any]:
        """Return the options that are set, as keyword arguments for the library."""
        return drop_unset_options(**asdict(self))


@dataclass
class OutputOptions:
    json: Annotated[
        bool, _create_runtime_option("Print the result as a single JSON value.", "--json")
    ] = False
    quiet: Annotated[
        bool,
        _create_runtime_option("Hide progress, and log only warnings and errors.", "--quiet", "-q"),
    ] = False


@dataclass
class ModelOptions:
    spec: Annotated[
        str | None,
        Option(
            "--model",
            "-m",
            metavar="SPEC",
            help="Use this model, written as a name and optional hyperparameters, such as "
            "prin:dim=256. Run 'prefs models' to list them.",
            show_default=DEFAULT_SPEC,
        ),
    ] = None
    side: Annotated[
        str | None, Option(help="Set the model's 'side' hyperparameter to user or item.")
    ] = None
    engine: Annotated[
        str | None, Option(help="Set the model's 'engine' hyperparameter to gensim or exact.")
    ] = None

    def get_param_overrides(self) -> dict[str, str]:
        """Return the hyperparameters that `--side` and `--engine` set."""
        overrides = {"side": self.side, "engine": self.engine}
        return {name: value for name, value in overrides.items() if value}

    def build_spec(self) -> str:
        """Return the model spec with the values of `--side` and `--engine` appended."""
        from prefs_recs.models.registry import parse_spec

        spec = self.spec or DEFAULT_SPEC
        _, params = parse_spec(spec)
        for name, value in self.get_param_overrides().items():
            if name not in params:
                separator = "," if "=" in spec else ":"
                spec += f"{separator}{name}={value}"
            elif params[name] != value:
                raise PrefsError(
                    f"--{name} {value} contradicts --model {self.spec}. Set {name} only once."
                )
        return spec


def resolve_data_source(data: str | None) -> str:
    """Return the DATA argument, or "sample" if it was omitted."""
    if data is None:
        logger.info("DATA was omitted, so the bundled sample of synthetic ratings is used.")
        return "sample"
    return data


def resolve_data_or_model(source: str | None) -> str:
    """Return `source` if it is set, else the default model file if it exists, else "sample"."""
    if source is None and DEFAULT_MODEL_PATH.exists():
        logger.info("Using the default model file, %s.", DEFAULT_MODEL_PATH)
        return str(DEFAULT_MODEL_PATH)
    return resolve_data_source(source)


def require_distinct_paths(inputs: list[Any], outputs: list[Path | None]) -> None:
    """Raise PrefsError if an output would overwrite an input file or another output.

    Args:
        inputs: Any sources, of which only local files are checked. None is ignored.
        outputs: File paths. None is ignored.
    """
    from prefs_recs.io.dispatch import list_local_files

    used_paths = {path.resolve() for source in inputs for path in list_local_files(source)}
    for output_path in filter(None, outputs):
        if output_path.resolve() in used_paths:
            raise PrefsError(
                f"Cannot write {output_path}, because it is already an input or output of this "
                "command. Choose another output path."
            )
        used_paths.add(output_path.resolve())
