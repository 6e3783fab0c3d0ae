"""`repage run` as a way to start programs: what it keeps of them, and what it refuses."""

import json
import os
import signal
import subprocess
import sys

import pytest

from repage._commands import run
from repage._launch import launcher

ARGUMENTS = ["--summary", "-m", "two words", "$HOME", "", "--", "-h"]
SHOW = "import json, sys; print(json.dumps([__name__, sys.argv[1:]]))"


@pytest.mark.parametrize(
    "job",
    [
        *(["job.py"], ["--", "job.py"], ["job"], ["./job.sh"], ["plain.sh"], ["python", "job.py"]),
        *(["-m", "job"], ["-c", SHOW], ["-u", "job.py"], ["-u", "-m", "job"], ["-uc", SHOW]),
    ],
)
def test_each_kind_of_job_gets_its_arguments_untouched(job, tmp_path, run_repage):
    for name in ("job.py", "job"):
        (tmp_path / name).write_text(SHOW)
    for name in ("job.sh", "plain.sh"):
        (tmp_path / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" job.py "$@"')
    (tmp_path / "job.sh").chmod(0o755)
    assert json.loads(run_repage("run", *job, *ARGUMENTS, cwd=tmp_path).stdout) == ["__main__", ARGUMENTS]


@pytest.mark.parametrize(("options", "printed"), [([], ""), (["-u"], "kept\n")])
def test_with_u_nothing_printed_is_lost(options, printed, run_repage):
    job = ["-c", "import os; print('kept'); os._exit(0)"]
    assert run_repage("run", *options, *job, env={"PYTHONUNBUFFERED": None}).stdout == printed


def test_exit_code_and_standard_input_are_the_jobs(run_python):
    assert run_python("raise SystemExit(int(input()))", input="37", repage=True, check=False).returncode == 37


@pytest.mark.parametrize("handled", [True, False])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_signals_reach_the_job(number, handled, child_environment):
    script = f"trap 'exit 9' {number.value};" if handled else ""
    command = [sys.executable, "-m", "repage", "run", "bash", "-c", f"{script} echo $$; read -t 60"]
    with subprocess.Popen(
        command, env=child_environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        assert int(job.stdout.readline()) == job.pid
        job.send_signal(number)
        assert job.wait(60) == (9 if handled else -number)


def test_no_signal_is_left_ignored(run_repage, child_environment):
    show = ["grep", "SigIgn", "/proc/self/status"]
    assert run_repage("run", *show).stdout == subprocess.check_output(show, text=True)


def test_a_child_that_never_imports_torch_loads_nothing_more(run_python):
    show = "import sys; print(sorted({*sys.modules} - {'sitecustomize'}), sys.path, end=' ')\n"
    show += "print('librepage' in open('/proc/self/maps').read())"
    assert run_python(show, repage=True).stdout == run_python(show).stdout


@pytest.mark.parametrize(
    ("code", "stdout", "stderr"),
    [("NAME = 'mine'", "mine\n", ""), ("import absent", "", "Error in sitecustomize")],
)
def test_the_users_sitecustomize_still_runs(code, stdout, stderr, tmp_path, run_python, child_environment):
    (tmp_path / "sitecustomize.py").write_text(code)
    env = launcher.environment(base=child_environment({"PYTHONPATH": tmp_path}))
    done = run_python("import sys; print(sys.modules['sitecustomize'].NAME)", env=env, check=False)
    assert done.stdout == stdout
    assert stderr in done.stderr


@pytest.mark.parametrize(
    "program",
    [
        "import torch; import torch",
        "from torch.version import cuda",
        "import importlib.util; importlib.util.find_spec('torch'); print(end=''); import torch",
        "import importlib, torch; importlib.reload(torch)",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import torch'], cwd='/')",
    ],
)
def test_the_hook_runs_once_when_torch_is_whole(program, tmp_path, fake_torch, monkeypatch, run_python):
    (tmp_path / "elsewhere/hooks").mkdir(parents=True)
    (tmp_path / "elsewhere/hooks/__init__.py").write_text("def hook():\n import torch; print(torch.WHOLE)")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    hook = __import__("hooks").hook
    fake_torch(code="WHOLE = 'whole'")
    # Neither Repage nor the hook is on the child's path, as in another environment's Python.
    env = launcher.environment(hook, base={"PYTHONPATH": str(tmp_path / "site")})
    del sys.modules["hooks"]
    assert run_python(program, env=env, simulated=False).stdout == "whole\n"


def test_a_child_whose_torch_is_too_old_stops_with_the_fix(fake_torch, run_python):
    env = launcher.environment(base=fake_torch("2.7.1", code="__version__ = '2.7.1'"))
    done = run_python("try: import torch\nexcept Exception: pass", env=env, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("repage: torch 2.7.1 is older than 2.8")


def test_a_thread_that_is_stopped_by_its_import_says_why(fake_torch, run_python):
    env = launcher.environment(base=fake_torch("2.7.1", code="__version__ = '2.7.1'"))
    done = run_python(
        "import threading; (it := threading.Thread(target=__import__, args=['torch'])).start(); it.join()",
        env=env,
    )
    assert done.stderr.startswith("repage: torch 2.7.1 is older than 2.8")


def test_a_child_with_a_cpu_only_torch_is_left_alone(fake_torch, run_python):
    env = launcher.environment(base=fake_torch(cuda=None))
    assert run_python("import torch; print('ran')", env=env).stdout == "ran\n"


def test_a_stand_in_for_torch_is_left_alone(tmp_path, run_python):
    (tmp_path / "torch.py").write_text("print('ran')")
    assert (
        run_python("import torch", env=launcher.environment(base={"PYTHONPATH": str(tmp_path)})).stdout
        == "ran\n"
    )


@pytest.mark.parametrize(("cuda", "stdout"), [(None, "ran\n"), ("13.0", "")])
def test_an_old_python_stops_only_for_a_cuda_torch(cuda, stdout, fake_torch, run_python):
    program = f"""
        import sys
        sys.hexversion = 0x030900F0
        sys.path.insert(0, {launcher.environment()["REPAGE_STARTUP"]!r})
        sys.modules.pop("sitecustomize", None)
        import sitecustomize, torch
        assert "repage" not in sys.modules
        print("ran")
    """
    done = run_python(program, env=fake_torch(cuda=cuda), check=False)
    assert (done.stdout, "older than Python 3.10" in done.stderr) == (stdout, bool(cuda))


def test_onnx_runtime_is_left_alone_and_may_have_a_cpu_only_torch_beside_it(tmp_path, fake_torch, run_repage):
    env = fake_torch(cuda=None)
    (tmp_path / "site/onnxruntime.py").write_text(
        "def get_available_providers(): return ['CUDAExecutionProvider']\n"
        "class RunOptions: pass\n"
        "class InferenceSession: run = _create_inference_session = lambda self: None"
    )
    job = "import torch, onnxruntime; print(hasattr(onnxruntime.InferenceSession.run, '__wrapped__'))"
    assert run_repage("run", "-c", job, env=env).stdout == "False\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, "spill:2GiB"),
        *((it, "headroom:1GiB,spill:2GiB") for it in ("headroom:1GiB,", '"headroom:1GiB"\r')),
    ],
)
def test_spill_is_added_to_the_settings(before, after, run_repage):
    done = run_repage("run", "--spill", "2GiB", "printenv", "REPAGE_CONF", env={"REPAGE_CONF": before})
    assert done.stdout == after + "\n"


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("--spill sh -c true", "--spill auto sh -c true"),
        ("--summary --spill -m job", "--summary --spill auto -m job"),
        ("--report run.html --spill -- sh", "--report run.html --spill auto -- sh"),
        ("--spill off sh", None),
        ("--spill -1GiB sh", None),
        ("sh --spill sh", None),
    ],
)
def test_spill_without_a_size_is_auto(given, meant):
    assert run.spell_out(given.split()) == (meant or given).split()


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        (["echo", "started"], "spil:1GiB", "spil"),
        (["echo", "started"], "spill:lots", "lots"),
        (["--spill", "lots", "echo", "started"], "", "lots"),
        (["--spill", "", "echo", "started"], "", "spill"),
        (["--spill", "1GiB,headroom:0", "echo", "started"], "", "takes one size"),
        (["absent.py"], "", "'absent.py' is neither a file nor a program"),
        ([], "", "nothing to run"),
        (["-m"], "", "nothing to run"),
    ],
)
def test_mistakes_are_reported_before_the_job_starts(arguments, settings, words, run_repage):
    done = run_repage("run", *arguments, env={"REPAGE_CONF": settings}, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("repage run: ")
    assert words in done.stderr


def test_a_program_that_cannot_be_executed(tmp_path, run_repage):
    (tmp_path / "job").write_text("#!/no/such/interpreter\n")
    os.chmod(tmp_path / "job", 0o755)
    assert "cannot be run" in run_repage("run", tmp_path / "job", check=False).stderr


def test_run_imports_neither_torch_nor_the_benchmarks(run_python):
    imports = run_python(["-X", "importtime", "-m", "repage", "run", "true"]).stderr.split()
    assert "repage._launch.launcher" in imports
    assert not {"torch", "repage_bench"} & set(imports)


# As DeepSpeed's launcher does: only some prefixes are passed on, unquoted, in a command for a remote shell.
OTHER_NODE = """if True:
    import os, subprocess, sys
    ours = [name for name in os.environ if "REPAGE" in name and name != "REPAGE_CACHE_DIR"]
    command = f"export PYTHONPATH=$PWD:{os.environ['PYTHONPATH']}; {sys.argv[1]} {sys.executable} job.py"
    env = {name: value for name, value in os.environ.items() if name not in [*ours, "PYTHONPATH"]}
    subprocess.run(command, shell=True, env=env, check=True)
"""


def test_options_reach_a_node_that_gets_only_pythonpath(tmp_path, run_repage):
    (tmp_path / "job.py").write_text(
        "import torch; torch.empty(3 << 29, dtype=torch.uint8, device='cuda')"  # over the limit, so it spills
    )
    options = ["--spill", "2GiB", "--summary", "--report", "my run; $x.html"]
    done = run_repage("run", *options, "-c", OTHER_NODE, "REPAGE_CONF=limit:1GiB", cwd=tmp_path)
    assert "1.50 GiB spilled" in done.stderr and (tmp_path / options[-1]).exists()


def test_a_job_can_look_at_each_entry_of_pythonpath(tmp_path, run_repage):
    walk = "import os, pathlib; [pathlib.Path(it).exists() for it in os.environ['PYTHONPATH'].split(':')]"
    run_repage("run", "--summary", "--report", "long" * 30 + ".html", "-c", walk, cwd=tmp_path)


def test_settings_that_the_job_drops_stay_dropped_and_sys_path_is_clean(run_repage, run_python):
    show = ["-c", "import os, sys; print(os.environ.get('REPAGE_CONF'), sys.path)"]
    done = run_repage("run", "--spill", "1GiB", "env", "-u", "REPAGE_CONF", sys.executable, *show)
    assert done.stdout == run_python(show).stdout
