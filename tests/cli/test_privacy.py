import os
import subprocess
import sys

# The hook stops the job before it uses a socket. ONNX Runtime's own sockets are not Python's, so
# the hook also stops the job before that library can start with its telemetry on.
WATCHED_RUN = """
import os, sys

def watch(event, arguments):
    is_runtime = event == "import" and arguments[0].startswith("onnxruntime")
    has_telemetry = is_runtime and os.environ.get("ORT_DISABLE_TELEMETRY") != "1"
    if has_telemetry or (event.startswith("socket.") and event != "socket.gethostname"):
        print(event, arguments[:1], file=sys.stderr, flush=True)
        os._exit(3)

sys.addaudithook(watch)
from pc3d.cli import run

try:
    run()
finally:
    assert "onnxruntime" in sys.modules
    assert not sys.modules["pyproj"].network.is_network_enabled()
"""


def test_a_default_run_opens_no_connection_and_stores_no_identifier(plot, tmp_path):
    (home := tmp_path / "home").mkdir()
    # ONNX Runtime may keep quiet where a variable shows that it runs in a test service.
    kept = "PATH", "PYTHONPATH", "SYSTEMROOT", "NUMBA_CACHE_DIR"
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    environment |= dict.fromkeys(("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(home))
    environment["PROJ_NETWORK"] = "ON"
    command = [sys.executable, "-c", WATCHED_RUN, "segment", plot]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not list(home.iterdir())
