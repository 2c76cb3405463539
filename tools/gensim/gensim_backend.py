"""PEP 517 backend that provides gensim on Python versions without an official wheel.

    pip install ./tools/gensim .

The backend returns the official wheel if one matches the interpreter. Otherwise it compiles the
sdist, after regenerating its C files: they come from Cython 0.29, whose output does not compile
on current Python versions.

Downloads run in a pip subprocess, which reads pip's configuration files and PIP_* environment
variables. Command-line options such as --index-url are not visible to a build backend.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

GENSIM_VERSION = "4.4.0"
SDIST_SHA256 = "a3f5b626da5518e79a479140361c663089fe7998df8ba52d56e1ded71ac5bdf5"
BUILD_REQUIREMENTS = ["cython>=3.1.3", "numpy>=2.1", "setuptools>=75"]

REQUIREMENT = f"gensim=={GENSIM_VERSION}"
PYTHON_VERSION = sysconfig.get_python_version()
COMPATIBILITY_HEADER = Path(__file__).with_name("cython029_compat.h")
PIP_DOWNLOAD = ["-m", "pip", "download", "--no-deps", "--disable-pip-version-check"]
SETUPTOOLS_BUILD = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"


class BuildError(SystemExit):
    """Derives from SystemExit so that pip shows the message without a traceback."""


def get_requires_for_build_wheel(config_settings: dict[str, str] | None = None) -> list[str]:
    """PEP 517 hook. Checks the toolchain before pip downloads `BUILD_REQUIREMENTS`."""
    with TemporaryDirectory() as temporary_directory:
        if download_official_wheel(Path(temporary_directory)):
            return []
    check_toolchain()
    return BUILD_REQUIREMENTS


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """PEP 517 hook. Writes a gensim wheel to `wheel_directory` and returns its file name."""
    with TemporaryDirectory() as temporary_directory:
        build_directory = Path(temporary_directory)
        wheel_path = download_official_wheel(build_directory) or build_from_sdist(build_directory)
        shutil.copy(wheel_path, wheel_directory)
        return wheel_path.name


def download_official_wheel(output_directory: Path) -> Path | None:
    """Return the path of the downloaded wheel, or None if pip finds none for this interpreter."""
    options = ["--only-binary", "gensim", "--dest", str(output_directory)]
    process = run_python([*PIP_DOWNLOAD, *options, REQUIREMENT])
    if process.returncode == 0:
        return next(output_directory.glob("gensim-*.whl"))
    if "No matching distribution" not in process.stdout:
        raise BuildError(f"{process.stdout}\nDownloading the wheel of {REQUIREMENT} failed.")
    return None


def build_from_sdist(build_directory: Path) -> Path:
    check_toolchain()
    with tarfile.open(download_sdist(build_directory)) as archive:
        archive.extractall(build_directory, filter="data")
    source_directory = build_directory / f"gensim-{GENSIM_VERSION}"
    job_count = os.process_cpu_count() or 1
    regenerate_c_sources(source_directory, job_count)
    return compile_wheel(source_directory, job_count)


def check_toolchain() -> None:
    """Raise BuildError with installation instructions if a compiler or Python.h is missing."""
    reason = f"pip found no wheel of {REQUIREMENT} for Python {PYTHON_VERSION}, and compiling it"
    if missing_compilers := find_missing_compilers():
        raise BuildError(
            f"{reason} requires {' and '.join(missing_compilers)}, which could not be run.\n"
            "  Debian, Ubuntu: sudo apt install build-essential\n"
            "  Fedora, RHEL:   sudo dnf install gcc gcc-c++\n"
            "  macOS:          xcode-select --install\n"
            '  Windows:        install Visual Studio Build Tools, "Desktop development with C++"\n'
            "To select another compiler, set CC and CXX. gensim has wheels for Python 3.13."
        )
    header_path = Path(sysconfig.get_path("include"), "Python.h")
    if not header_path.is_file():
        raise BuildError(
            f"{reason} requires {header_path}, which does not exist.\n"
            f"  Debian, Ubuntu: sudo apt install python{PYTHON_VERSION}-dev\n"
            f"  Fedora, RHEL:   sudo dnf install python{PYTHON_VERSION}-devel"
        )


def find_missing_compilers() -> list[str]:
    """Describe each compiler that setuptools would invoke and that cannot be run."""
    if sys.platform == "win32":
        # setuptools locates MSVC with vswhere.exe, so cl.exe need not be on PATH.
        installer = Path(os.getenv("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio", "Installer")
        has_msvc = shutil.which("cl") or (installer / "vswhere.exe").is_file()
        return [] if has_msvc else ["the Microsoft Visual C++ compiler 'cl'"]
    missing_compilers = []
    for language, variable, default in [("C", "CC", "cc"), ("C++", "CXX", "c++")]:
        command = os.getenv(variable) or sysconfig.get_config_var(variable) or default
        if not can_run_compiler(command):
            missing_compilers.append(f"the {language} compiler {command!r}")
    return missing_compilers


def can_run_compiler(command: str) -> bool:
    # A PATH lookup is insufficient: macOS has stubs that fail until the compilers are installed.
    try:
        subprocess.run([*shlex.split(command), "--version"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


def download_sdist(output_directory: Path) -> Path:
    """Download the sdist and return its path. Raise BuildError unless it has `SDIST_SHA256`."""
    # pip runs an sdist's setup.py to read its metadata, but checks the hash first.
    requirements_path = output_directory / "requirements.txt"
    requirements_path.write_text(f"{REQUIREMENT} --hash=sha256:{SDIST_SHA256}\n")
    options = ["--no-binary", "gensim", "--no-build-isolation", "--dest", str(output_directory)]
    run_build_step(
        f"Downloading and verifying the sdist of {REQUIREMENT}",
        [*PIP_DOWNLOAD, *options, "--require-hashes", "--requirement", str(requirements_path)],
    )
    return output_directory / f"gensim-{GENSIM_VERSION}.tar.gz"


def regenerate_c_sources(source_directory: Path, job_count: int) -> None:
    """Run Cython on every .pyx file, and patch the one C file that has none."""

    def run_cython(pyx_path: Path) -> None:
        options = ["--cplus"] if pyx_path.with_suffix(".cpp").exists() else []
        relative_path = str(pyx_path.relative_to(source_directory))
        run_build_step(
            f"Running Cython on {relative_path}",
            ["-m", "cython", "-3", "--force", *options, relative_path],
            working_directory=source_directory,
        )

    with ThreadPoolExecutor(job_count) as executor:
        list(executor.map(run_cython, sorted(source_directory.rglob("*.pyx"))))
    fastss_path = source_directory / "gensim" / "similarities" / "fastss.c"
    fastss_path.write_bytes(COMPATIBILITY_HEADER.read_bytes() + fastss_path.read_bytes())


def compile_wheel(source_directory: Path, job_count: int) -> Path:
    with (source_directory / "setup.cfg").open("a") as setup_config:
        setup_config.write(f"\n[build_ext]\nparallel = {job_count}\n")
    output_directory = source_directory / "dist"
    run_build_step(
        f"Compiling {REQUIREMENT}",
        ["-c", SETUPTOOLS_BUILD, str(output_directory)],
        working_directory=source_directory,
        # Omitting debug information shortens the build. setuptools appends CPPFLAGS to the
        # interpreter's flags, whereas CFLAGS would replace them and disable optimisation.
        environment={**os.environ, "CPPFLAGS": f"-g0 {os.getenv('CPPFLAGS', '')}"},
    )
    return next(output_directory.glob("gensim-*.whl"))


def run_build_step(
    description: str,
    arguments: list[str],
    working_directory: Path | None = None,
    environment: dict[str, str] | None = None,
) -> None:
    """Run Python with `arguments`. On failure, raise BuildError with the process's output."""
    print(description, flush=True)
    process = run_python(arguments, working_directory, environment)
    if process.returncode != 0:
        raise BuildError(
            f"{process.stdout}\n{description} failed with exit status {process.returncode}."
        )


def run_python(
    arguments: list[str],
    working_directory: Path | None = None,
    environment: dict[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=working_directory,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
