"""The server over HTTP on the loopback: its API, its limits, its batches and its command."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.error import HTTPError

import pytest
from helpers import nat, write
from libretranslatepy import LibreTranslateAPI
from support.serving import RELEASED, Client, Held, fake, running, wait_until

from nat_lightning import Translator
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.inference.loading import open_engine
from nat_lightning.server.direction import Direction, Job

GERMAN, ENGLISH = "Der Hund schläft im Garten.", "The children are playing with their friends."
FRENCH, SPANISH = "Le chien court dans le jardin.", "Los niños están jugando en la calle."
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture(scope="module")
def client():
    models = fake(), fake("fra", "en", str.lower), fake("en", "pt_br", layers=3)
    with running(*models, max_characters=500, max_texts=4, upload_seconds=0.5) as client:
        yield client


def test_libretranslates_own_client(client):
    api = LibreTranslateAPI(client.url)
    assert api.translate("Ein Mädchen & ein Hund.", "de", "en") == "EIN MÄDCHEN & EIN HUND."
    assert api.translate(FRENCH, "auto", "en") == FRENCH.lower()
    (detected,) = api.detect(SPANISH)
    assert detected["language"] == "es" and 80 < detected["confidence"] <= 100
    assert api.languages() == [
        {"code": "de", "name": "German", "targets": ["en"]},
        {"code": "en", "name": "English", "targets": ["pt-BR"]},
        {"code": "fr", "name": "French", "targets": ["en"]},
        {"code": "pt-BR", "name": "Portuguese (BR)", "targets": []},
    ]
    assert client.send("/health") == (200, {"status": "ok"})


def test_every_kind_of_body_gives_the_same_reply(client):
    fields = {"q": "Mädchen", "source": "de", "target": "en"}
    part = '--B\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    multipart = "".join(part.format(*each) for each in fields.items()) + "--B--\r\n"
    as_json = json.dumps(fields, ensure_ascii=False).encode()
    for path, body, headers in [
        ("/translate", multipart.encode(), {"Content-Type": "multipart/form-data; boundary=B"}),
        ("/translate", "q=Mädchen&source=DE&target=en-GB&format=&alternatives=0".encode(), FORM),
        ("/translate", as_json, FORM),
        ("//translate", as_json, FORM),
        ("/translate", as_json, {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c"}),
        ("/translate", b"\xef\xbb\xbf" + as_json, {"Content-Type": "application/json"}),
        ("/translate", iter([as_json[:9], as_json[9:]]), {}),
        ("/translate?q=M%C3%A4dchen&source=deu&target=en", b"", {}),
    ]:
        assert client.send(path, body, headers) == (200, {"translatedText": "MÄDCHEN"}), body


def test_lists_documents_and_html(client):
    texts = ["Ein Hund. Er bellt.\r\n\r\n- Sieh www.example.org an\n", "", " 12 "]
    expected = ["EIN HUND. ER BELLT.\r\n\r\n- SIEH www.example.org AN\n", "", " 12 "]
    assert client.translated(texts) == expected
    assert client.translated("<p id=a>Ein <b>Hund</b>", format="html") == "<p id=a>EIN <b>HUND</b>"
    assert client.translated("Hund\n\n    code", format="markdown") == "HUND\n\n    code"
    assert client.translated("dog", source="en", target="pt") == "DOG"
    assert client.translated("dog", source="en", target="en") == "dog"


def test_what_a_request_implies_obeys_the_limits_too():
    direction = fake()
    with running(direction, max_iterations=3, max_candidates=2) as limited:
        assert limited.ask("Hund", threshold=0.5, alternatives=2)[0] == 200
    _, decoding = direction.engine.calls[-1]
    assert (decoding.threshold, decoding.iterations, decoding.length_beam) == (0.5, 3, 2)


def test_alternatives_widen_the_search(client):
    assert client.ask(["Hund", "12"], alternatives=2)[1] == {
        "translatedText": ["HUND", "12"],
        "alternatives": [["ALSO HUND", "ALSO ALSO HUND"], []],
    }
    reply = client.ask(
        "<p>Ein Hund. Er bellt.<p>Maus", format="html", alternatives=3, length_beam=2
    )
    assert reply[1]["alternatives"] == ["<p>ALSO EIN HUND. ALSO ER BELLT.<p>ALSO MAUS"]


def test_auto_chooses_a_model_for_each_text_and_does_not_pretend(client):
    _, reply = client.ask([GERMAN, FRENCH, ENGLISH, "Hallo"], source="auto")
    assert reply["translatedText"][:3] == [GERMAN.upper(), FRENCH.lower(), ENGLISH]
    *sure, unsure = reply["detectedLanguage"]
    assert [each["language"] for each in sure] == ["de", "fr", "en"]
    assert unsure["confidence"] < 50 < min(each["confidence"] for each in sure)
    page = f'<p title="{ENGLISH * 3}">{GERMAN}</p>'
    assert client.ask(page, source="auto", format="html")[1]["detectedLanguage"] == sure[0]
    status, reply = client.ask(SPANISH, source="auto")
    assert status == 400 and "seems to be in es" in reply["error"]
    with running(fake("src", "en"), fake("src", "fr"), fake("de", "fr")) as unknown:
        detected = unknown.ask(GERMAN, source="auto")[1]["detectedLanguage"]
        assert detected == {"confidence": 0, "language": "src"}
        assert "src cannot be" in unknown.ask(GERMAN, source="auto", target="fr")[1]["error"]


def test_a_list_with_a_text_that_no_model_reads_goes_by_the_others():
    with running(fake()) as client:
        for german in (GERMAN, "Ein Hund rennt."):
            _, reply = client.ask([german, FRENCH, ENGLISH], source="auto")
            assert reply["translatedText"] == [german.upper(), FRENCH.upper(), ENGLISH]
            assert reply["detectedLanguage"][1] == {"confidence": 0, "language": "de"}
        assert client.ask([FRENCH, "", "12", SPANISH], source="auto")[0] == 400


@pytest.mark.parametrize(
    ("served", "found"),
    [
        ("zh-Hans zh-Hant", {"zh": "zh-Hans", "zt": "zh-Hant", "zh-tw": "zh-Hant"}),
        ("zh-CN zh-TW", {"zh": "zh-CN", "zh-hans": "zh-CN", "zt": "zh-TW", "zh-hant": "zh-TW"}),
        ("zh", {"zh-hans": "zh", "zh_cn": "zh", "zho": "zh", "zh-hant": None, "zt": None}),
        ("zt", {"zh-hant": "zt", "zh-hk": "zt", "zh": None}),
        ("pt pt-BR", {"pb": "pt-BR", "por": "pt", "pt-pt": "pt"}),
        ("pt-PT pt-BR", {"pb": "pt-BR", "pt": None, "pt-ao": None}),
        ("sr-Latn", {"sr": "sr-Latn", "sr-latn-rs": "sr-Latn", "sr-cyrl": None}),
    ],
)
def test_a_code_finds_the_model_of_its_script_and_region(served, found):
    models = [fake("en", code, lambda _, code=code: code) for code in served.split()]
    with running(*models) as client:
        replies = {code: client.ask("dog", source="en", target=code)[1] for code in found}
    assert {code: reply.get("translatedText") for code, reply in replies.items()} == found


def test_a_request_may_state_the_servers_own_default_whatever_the_limits():
    with running(Direction(fake().engine, {"iterations": 20})) as client:
        (model,) = client.send("/frontend/settings")[1]["models"]
        assert model["settings"]["iterations"] == {"default": 20, "max": 20}
        assert [client.ask("Hund", iterations=passes)[0] for passes in (20, 21)] == [200, 400]


def test_a_page_from_another_origin_may_send_json_and_a_key(client):
    asked = {"Origin": "https://example.org", "Access-Control-Request-Method": "POST"}
    asked["Access-Control-Request-Headers"] = "authorization, content-type"
    with closing(client.connect()) as connection:
        connection.request("OPTIONS", "/translate", headers=asked)
        reply = connection.getresponse()
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, "*")
    assert reply.headers["Access-Control-Allow-Headers"] == "authorization, content-type"


def examples(client, headers=(), **fields):
    reply = client.send("/frontend/settings", fields or None, headers)[1]
    return [model["example"] for model in reply["models"]]


def test_only_trusted_clients_see_a_sentence_of_the_corpus():
    model = fake()
    model.example = GERMAN
    with running(model) as client:
        assert examples(client) == examples(client, {"Origin": client.url}) == [GERMAN]
        for stranger in (
            {"Origin": "https://example.org"},
            {"Host": "translate.example.org"},
            {"X-Forwarded-For": "192.0.2.1"},
            {"Forwarded": "for=192.0.2.1"},
        ):
            assert examples(client, stranger) == [None]
        with socket.create_connection(("127.0.0.1", client.port), timeout=30) as proxy:
            proxy.sendall(b"GET /frontend/settings HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
            assert b'"example": null' in b"".join(iter(lambda: proxy.recv(4096), b""))
    with running(model, key="k") as client:
        assert examples(client) == examples(client, api_key="x") == [None]
        assert examples(client, {"Host": "example.org"}, api_key="k") == [GERMAN]
        assert examples(client, {"Authorization": "Bearer k"}) == [GERMAN]
    with running(fake("fr"), model, key="k", examples=[FRENCH, ""]) as client:
        assert examples(client) == examples(client, api_key="k") == [FRENCH, None]


def test_bad_fields_get_400_and_a_reason(client):
    for fields, words in [
        ({"q": ""}, "q, the text, is missing"),
        ({"q": ["a", 3]}, "list of strings"),
        ({"q": "\ud800"}, "lone surrogate"),
        ({"q": ["a" * 251] * 2}, "502 characters, and the limit is 500"),
        ({"q": ["a"] * 5}, "5 texts, and the limit is 4"),
        ({"source": None}, "source must be a language code"),
        ({"target": ["en"]}, "target must be one value"),
        ({"source": "\ud800"}, "is not supported"),
        ({"source": "it"}, "de to en, fr to en, en to pt-BR"),
        ({"target": "fr"}, "de to fr is not supported"),
        ({"source": "auto", "target": "de"}, "No model writes de"),
        ({"format": "pdf"}, "text, html or markdown"),
        ({"alternatives": -1}, "alternatives must be"),
        ({"alternatives": 21}, "limit of 20"),
        ({"iterations": "17"}, "limit of 16"),
        ({"length_beam": 21}, "limit of 20"),
        ({"length_beam": True}, "length_beam must be"),
        ({"beam": 2}, "cannot honour beam=2"),
        ({"layers": 9}, "Cannot exit at layer 9"),
    ]:
        status, reply = client.ask(**{"q": "Hund", **fields})
        assert status == 400 and words in reply["error"], (fields, reply)


def test_other_faults_are_json_too(client):
    as_json, multipart = ({"Content-Type": x} for x in ("application/json", "multipart/form-data"))
    for request, expected, words in [
        (("/translate", b'{"q": ', as_json), 400, "not valid JSON"),
        (("/translate", b"[" * 5000, as_json), 400, "not valid JSON"),
        (("/translate", b"[]", as_json), 400, "JSON object"),
        (("/translate", b"q=M%E4dchen&source=de&target=en", FORM), 400, "UTF-8"),
        (("/translate", b"q", multipart), 400, "not a valid form"),
        (("/detect", b""), 400, "q, the text"),
        (("/translate",), 405, "GET /translate"),
        (("/nothing",), 404, "/nothing"),
        (("/translate_file", b"a"), 403, "disabled"),
    ]:
        status, reply = client.send(*request)
        assert status == expected and words in reply["error"], (request, reply)


def test_a_body_that_is_too_long_or_late_is_refused_before_it_ends(client):
    chunk = b"7530\r\n" + b"a" * 30_000 + b"\r\n"
    for header, sent, status in [
        (("Content-Length", "1000000000"), b"", 413),
        (("Transfer-Encoding", "chunked"), chunk, 413),
        (("Content-Length", "10"), b"q=", 408),
    ]:
        with closing(client.connect()) as connection:
            connection.putrequest("POST", "/translate")
            connection.putheader(*header)
            connection.endheaders(sent)
            with connection.getresponse() as reply:
                assert reply.status == status and "error" in json.load(reply)
    # A client that reads nothing until it has sent everything sees the reply too.
    with pytest.raises(HTTPError, match="413"):
        LibreTranslateAPI(client.url).translate("a" * 8_000_000, "de", "en")
    assert client.translated("😀" * 500) == "😀" * 500


def test_headers_are_limited(client):
    with socket.create_connection(("127.0.0.1", client.port), timeout=30) as connection:
        connection.sendall(b"POST /translate HTTP/1.1\r\nCookie: ".ljust(65_537, b"a"))
        assert b"headers are larger" in connection.recv(1000)


def test_the_api_key():
    with running(fake(), key="sésame") as client:
        assert LibreTranslateAPI(client.url, "sésame").translate("Hund", "de", "en") == "HUND"
        for key in (None, "", "sesame", "\ud800", ["sésame"], 1):
            assert client.ask("Hund", api_key=key)[0] == 403
        assert client.send("/detect", {"q": "Hund"})[0] == 403
        assert client.send("/frontend/settings")[1]["keyRequired"]


def test_waiting_requests_share_a_batch_and_fail_alone_and_a_full_queue_refuses():
    model = fake(write=(held := Held()))
    with running(model, max_queue=5) as client, ThreadPoolExecutor(5) as pool:
        first = pool.submit(client.ask, "Warte")
        assert held.entered.acquire(timeout=30)
        asked = [("Hund", 1), ("Fehler", 1), ("Katze", 2), ("Maus", 1)]
        others = []
        for q, passes in asked:
            others.append(pool.submit(client.ask, q, iterations=passes))
            wait_until(lambda: len(client.batcher._waiting) == len(others))
        assert client.ask("Zu spät")[0] == 429
        assert client.send("/health")[0] == 200
        held.released.set()
        replies = [each.result() for each in (first, *others)]
        assert client.translated("Wieder") == "WIEDER"
    texts = [reply.get("translatedText", status) for status, reply in replies]
    assert texts == ["WARTE", "HUND", 500, "KATZE", "MAUS"]
    assert "private" not in replies[2][1]["error"]
    calls = [(lines, decoding.iterations) for lines, decoding in model.engine.calls]
    assert calls[:2] == [(["Warte"], 1), (["Hund", "Fehler", "Maus"], 1)]
    assert (["Katze"], 2) in calls


def begun(client, q, route="/translate"):
    """A connection whose request has been sent."""
    connection = client.connect()
    connection.request("POST", route, json.dumps({"q": q, "source": "de", "target": "en"}))
    return connection


def test_the_waiting_work_of_clients_that_have_gone_is_dropped_and_frees_its_place():
    model = fake(write=(held := Held()), layers=2)
    with running(model, max_queue=3) as client, closing(begun(client, "Warte")) as first:
        assert held.entered.acquire(timeout=30)
        for _ in range(2):
            with closing(begun(client, "Katze")), closing(begun(client, "Maus", "/trace")):
                wait_until(lambda: len(client.batcher._waiting) == 2)
            wait_until(lambda: not client.batcher._waiting)
        held.released.set()
        assert json.load(first.getresponse()) == {"translatedText": "WARTE"}
        assert client.translated("Hund") == "HUND"
    assert [lines for lines, _ in model.engine.calls] == [["Warte"], ["Hund"]]


# A batch goes on if the larger part of it is still wanted, and otherwise starts again.
@pytest.mark.parametrize(("gone", "calls"), [("Warte", 2), ("Warte\n\nEine Katze schläft.", 3)])
def test_half_done_work_is_dropped_and_the_rest_of_its_batch_is_answered(gone, calls):
    model = fake(write=(held := Held()))
    with running(model) as client, ThreadPoolExecutor(2) as pool:
        pool.submit(client.translated, "Warte")
        assert held.entered.acquire(timeout=30)
        with closing(begun(client, gone)):
            wait_until(lambda: client.batcher._waiting)
            staying = pool.submit(client.translated, "Der Hund")
            wait_until(lambda: len(client.batcher._waiting) == 2)
            result = client.batcher._waiting[0].result
            first, held.released = held.released, threading.Event()
            first.set()
            assert held.entered.acquire(timeout=30)
        wait_until(result.cancelled)
        held.released.set()
        assert staying.result() == "DER HUND"
    assert held.seen == ["Warte", "Warte", "Der Hund"]
    assert len(model.engine.calls) == calls


def test_a_long_queue_is_batched_by_length_from_its_oldest_request():
    model, texts = fake(write=(held := Held())), []
    with running(model) as client, ThreadPoolExecutor(19) as pool:
        pool.submit(client.translated, "Warte")
        assert held.entered.acquire(timeout=30)
        replies = []
        for letter in "abcdefghi":
            for size in (40, 10):
                texts.append(letter * size)
                replies.append(pool.submit(client.translated, texts[-1]))
                wait_until(lambda: len(client.batcher._waiting) == len(texts))
        held.released.set()
        assert [each.result() for each in replies] == [text.upper() for text in texts]
    assert [lines for lines, _ in model.engine.calls[1:]] == [texts[::2], texts[1::2]]


def test_exports_run_side_by_side_and_pytorch_models_in_turn():
    held = Held()
    models = fake(write=held, layers=2), fake("fr", "en", held, layers=2), fake("es", "en")
    with running(*models, workers=2) as client, ThreadPoolExecutor(2) as pool:
        first = pool.submit(client.translated, "Warte")
        assert held.entered.acquire(timeout=30)
        second = pool.submit(client.translated, "chien", source="fr")
        wait_until(lambda: client.batcher._waiting)
        assert client.translated("perro", source="es") == "PERRO"
        assert not second.done()
        held.released.set()
        assert (first.result(), second.result()) == ("WARTE", "CHIEN")


@pytest.mark.parametrize(
    ("name", "controls", "has_alternatives"),
    [
        ("run", {"iterations", "length_beam"}, True),
        ("models/at", {"beam"}, True),
        ("models/dat", set(), True),
        ("models/layerglat_ctc", {"iterations"}, False),
    ],
)
def test_real_models_translate_as_the_translator_does(name, controls, has_alternatives):
    direction = Direction(open_engine(RELEASED / name, "cpu", "fp32"))
    assert direction.controls.keys() - {"layers"} == controls
    texts = ["Ein Kind sucht 3 Katzen. Die Frau malt.", "- Der Hund"]
    expected = [[[Translator(direction.engine).translate_document(text)]] for text in texts]
    assert direction.translate([Job(direction, direction.default, [q]) for q in texts]) == expected
    (found,) = direction.translate([Job(direction, direction.decoding((), 3), texts, "text", 3)])
    assert (len(found[0]) > 1) == has_alternatives


@pytest.mark.filterwarnings("ignore:The sentence")
def test_a_trace_is_the_translators_for_the_sentence_at_the_cursor():
    direction = Direction(open_engine(RELEASED / "run", "cpu", "fp32"), {"iterations": 2})
    text = f"- {GERMAN} Die Frau malt."
    with running(direction) as client:
        for cursor, sentence in [(None, GERMAN), (29, GERMAN), (30, "Die Frau malt.")]:
            trace = Translator(direction.engine).trace(sentence, iterations=2, layers=1)
            reply = client.trace(text, cursor=cursor, layers=1)
            assert (reply[1]["sentence"], reply[1]["trace"], len(trace)) == (sentence, trace, 2)
        for wordless in (" \n", "12", "https://example.org"):
            assert client.trace(wordless)[1]["trace"] == []
        for q in ("Der <b>Hund</b> malt.", "Die Frau 🐕 malt.", "Er malt www.example.org nicht."):
            reply = client.trace(q)[1]
            assert reply["translation"] == client.translated(q) and reply["input"] != q
            (output,) = direction.engine.translate([reply["input"]], direction.default)
            assert reply["trace"][-1]["text"] == output.text
        status, reply = client.trace("Hund " * 390)
        assert status == 400 and "one sentence of at most" in reply["error"]


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"source": "de"}, 400, "is an export"),
        ({"source": "pt"}, 400, "one language"),
        ({"source": "auto"}, 400, "not supported"),
        ({"q": ["dog"]}, 400, "plain text"),
        ({"format": "html"}, 400, "plain text"),
        ({"cursor": -1}, 400, "cursor"),
        ({"cursor": "end"}, 400, "cursor"),
        ({"iterations": 17}, 400, "limit of 16"),
        ({"q": "a" * 501}, 400, "limit is 500"),
        ({"q": "a" * 30_000}, 413, "larger than"),
    ],
)
def test_a_wrong_trace_request_is_refused(client, fields, status, named):
    target = "en" if fields.get("source") == "de" else "pt"
    found, reply = client.trace(**{"q": "dog", "source": "en", "target": target} | fields)
    assert found == status and named in reply["error"]


@pytest.mark.parametrize("is_trace_first", [True, False])
def test_a_trace_needs_the_key_and_takes_its_turn_with_batches(is_trace_first):
    model = fake(write=(held := Held()), layers=2)
    with running(model, key="k", workers=2, max_queue=2) as client, ThreadPoolExecutor(2) as pool:
        assert client.trace("Hund")[0] == client.trace("Hund", api_key="x")[0] == 403
        calls = (client.trace, client.ask) if is_trace_first else (client.ask, client.trace)
        first = pool.submit(calls[0], "Warte", api_key="k")
        assert held.entered.acquire(timeout=30)
        second = pool.submit(calls[1], "Warte", api_key="k")
        wait_until(lambda: client.batcher._waiting)
        assert client.trace("Hund", api_key="k")[0] == 429
        assert not held.entered.acquire(timeout=0.05)
        held.released.set()
        assert first.result()[0] == second.result()[0] == 200


def test_an_export_carries_a_validation_sentence_without_its_run(trained, exported, tmp_path):
    sources = HeldOutSet.load(trained() / "held_out/valid.json").sources
    moved = shutil.copytree(exported, tmp_path / "export")
    with running(Direction(open_engine(moved, "cpu", "fp32"))) as client:
        assert examples(client)[0] in sources


def test_the_command_refuses_in_one_message(tmp_path, monkeypatch):
    export = RELEASED / "int8"

    def refused(*arguments):
        return nat("serve", "--port", 0, *arguments).refused

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused(export, "--port", port)(port, "in use")
    refused(export, "--port", 70000)("--port")
    refused("nowhere")("nowhere")
    refused(export, RELEASED / "export")("Two of the models", "de to en")
    refused(export, "--beam", 3)(export, "beam=3")
    refused(export, "--example", "a", "--example", "b")("--example", "each model")
    refused(export, "--max-queue", 0)("max_queue")
    refused(export, "--api-key-file", write(tmp_path / "key", ["a", "b"]))("key", "holds 2")
    monkeypatch.setenv("NAT_API_KEY", "")
    refused(export)("NAT_API_KEY", "holds none")


def test_the_command_serves_an_export_without_torch_and_finishes_on_sigterm(tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsecret\r\n\r\n")
    program = (
        "import sys, nat_lightning.cli.serve as s; s.main(); assert 'torch' not in sys.modules"
    )
    flags = ["--port", "0", "--api-key-file", "key", "--iterations", "2"]
    command = [sys.executable, "-c", program, RELEASED / "int8", *flags]
    expected = Translator.load(RELEASED / "int8").translate_document(GERMAN, iterations=2)
    body = json.dumps({"q": GERMAN, "source": "de", "target": "en"}).encode()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            client = Client(
                int(re.fullmatch(r"Serving de-en at http://127.0.0.1:(\d+)\n", line)[1])
            )
            with closing(client.connect()) as slow:
                headers = {"Content-Length": len(body), "Authorization": "Bearer secret"}
                slow.request("POST", "/translate", body[:5], headers)
                assert client.ask(GERMAN)[0] == 403
                assert "export" in client.trace(GERMAN, api_key="secret")[1]["error"]
                process.send_signal(signal.SIGTERM)

                def has_stopped_listening():
                    with socket.socket() as probe:
                        return probe.connect_ex(("127.0.0.1", client.port)) != 0

                wait_until(has_stopped_listening)
                slow.send(body[5:])
                assert json.load(slow.getresponse()) == {"translatedText": expected}
            assert process.wait(30) == 0
            assert process.stderr.read() == ""
        finally:
            process.kill()
