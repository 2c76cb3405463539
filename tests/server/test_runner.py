import re
import signal
import socket
from functools import partial

import httpx2


def test_serve_listens_on_loopback_and_shuts_down_despite_a_stalled_request(prefs, model):
    model.save("model.prefs")
    # Under nohup, the server would inherit an ignored SIGHUP.
    reset_sighup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with prefs.spawn("serve", "--port", 0, preexec_fn=reset_sighup) as process:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
            health_url = f"http://127.0.0.1:{port}/health"
            assert httpx2.get(health_url, timeout=30, trust_env=False).json()["users"] == 800
            assert "Cannot listen" in prefs.error("serve", "--port", port)

            with socket.create_connection(("127.0.0.1", port)) as stalled_connection:
                stalled_connection.sendall(
                    b"POST /recommend HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{"
                )
                # After this round trip, the server has received the incomplete request.
                httpx2.get(health_url, trust_env=False)
                process.send_signal(signal.SIGHUP)  # The server forwards it as SIGTERM.
                assert process.wait(timeout=20) == 128 + signal.SIGTERM
        finally:
            process.kill()
