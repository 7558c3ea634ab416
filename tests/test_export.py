import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text  # noqa: F401
import toys
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from optimized_transformer import Translator, export
from optimized_transformer.config import updated
from optimized_transformer.store.files import write_arrays
from optimized_transformer.store.runs import Run

LINES = [source for source, _ in toys.pairs(44, 7)] + ["", " ", "\u3000", " 一 二\t", "🙂", "a<b"]


def serve(folder):
    loaded = tf.saved_model.load(folder)

    def call(lines):
        outputs = loaded.signatures["serving_default"](text=tf.constant(lines, tf.string))
        return [text.decode() for text in outputs["translation"].numpy()], outputs

    return call


def standalone(code, *arguments):
    code = f"import json, sys, tensorflow as tf\n{code}\n"
    code += "assert 'optimized_transformer' not in sys.modules"
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_export_stands_alone_and_matches_the_command_line(run_copy, tmp_path):
    expected = toys.cli("translate", "--model", run_copy, text="\n".join(LINES)).stdout
    result = toys.cli("export", "--model", run_copy, "--out", tmp_path / "out", "--verbosity=-1")
    assert (result.stdout, result.stderr) == (f"{tmp_path / 'out/1'}\n", "")
    shutil.rmtree(run_copy)
    code = """import tensorflow_text
model = tf.saved_model.load(sys.argv[1])
out = model.signatures["serving_default"](text=tf.constant(json.loads(sys.argv[2])))
assert sorted(out) == ["divided", "placeholders_inserted", "score", "translation", "truncated"]
print(json.dumps([text.decode() for text in out["translation"].numpy()]))"""
    assert standalone(code, tmp_path / "out/1", json.dumps(LINES)) == expected.splitlines()

    saved = saved_model_pb2.SavedModel.FromString((tmp_path / "out/1/saved_model.pb").read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    names = {node.op for function in functions for node in function.node_def}
    assert not [op for op in names if any(word in op for word in ("Xla", "Cudnn", "PyFunc"))]
    assert not any(function.attr["_XlaMustCompile"].b for function in functions)
    card = (tmp_path / "out/1/README.md").read_text()
    assert all(fact in card for fact in ("zh to en", "digits", "Dev BLEU", tf.__version__))


def test_int8_ids_only_in_the_next_version_needs_core_tensorflow_alone(run, translator, tmp_path):
    (tmp_path / "7").mkdir()
    folder = export(run, tmp_path, int8=True, ids_only=True)
    assert folder == tmp_path / "8"
    (ids,) = run.languages.source.encode(["一 二 三。"])
    code = """model = tf.saved_model.load(sys.argv[1])
out = model.signatures["translate_ids"](ids=tf.constant(json.loads(sys.argv[2])))
assert "tensorflow_text" not in sys.modules
size = sum(part.numpy().nbytes for parts in model.weights for part in parts)
print(json.dumps([out["ids"].numpy().tolist(), size]))"""
    (found,), size = standalone(code, folder, [[*ids, 0, 0]])
    assert run.languages.target.decode(found) == "one two three."
    assert size * 3 < sum(array.nbytes for array in run.weights().values())


def test_limits_and_bad_bytes_in_the_graph(run, run_copy, tmp_path):
    """The output is rigged to cycle through a newline, a letter and a byte that is not UTF-8."""
    weights = run.weights()
    weights["output_bias"] = np.zeros(run.languages.target.symbols.size, "float32")
    weights["output_bias"][[4 + byte for byte in b"a\nb\xff"]] = [4e3, 3e3, 2e3, 1e3]
    changes = {"model.output_bias": True, "decoding.no_repeat_ngram": 1}
    changes |= {"decoding.max_output_ratio": 0, "decoding.max_output_extra": 4}
    info = run.info.model_copy(update={"settings": updated(run.info.settings, changes)})
    rigged = Run(run_copy, info, run.languages)
    rigged.save()
    write_arrays(rigged.weights_path, weights)
    call = serve(export(rigged, tmp_path / "out"))
    texts, outputs = call(["一", ""])
    assert texts == ["a b\ufffd", ""] == Translator.load(run_copy).translate(["一", ""])
    assert outputs["truncated"].numpy().tolist() == [True, False]
    assert call([])[0] == []


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    return export(run, tmp_path_factory.mktemp("exported"), settings={"max_source_length": 16})


def test_bad_rows_fail_no_other_and_memory_follows_the_text(exported):
    code = """import resource, tensorflow_text
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
serve(text=tf.constant(["一 二。"] * 100))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
bad = ["一 二 三 四 " * 12_500, "一" * 1_000_001, b"\\xff\\xfe"]
out = serve(text=tf.constant(["一 二。"] * 1000 + bad))
growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / before
texts = [text.decode() for text in out["translation"].numpy()]
flags = [out[name].numpy().tolist() for name in ("divided", "truncated")]
print(json.dumps([texts, *flags, growth]))"""
    texts, divided, truncated, growth = standalone(code, exported)
    assert texts[:1000] == ["one two."] * 1000 and not any(divided[:1000] + truncated[:1000])
    assert divided[1000] and len(texts[1000].split()) > 5000
    assert (texts[1001], truncated[1001]) == ("", True)
    assert growth < 0.3


def test_ids_after_the_end_symbol_are_ignored_and_bad_ids_fail_no_other(run, exported):
    loaded = tf.saved_model.load(exported)
    rows = [*run.languages.source.encode(LINES[:20]), [0], [10**6, -5, 2], [300] * 40 + [2]]

    def translate(padding):
        padded = [row + [padding] * (41 - len(row)) for row in rows]
        outputs = loaded.signatures["translate_ids"](ids=tf.constant(padded))
        return outputs["ids"].numpy().tolist(), outputs["truncated"].numpy().tolist()

    ids, truncated = translate(0)
    assert translate(rows[0][0]) == (ids, truncated)
    assert run.languages.target.decode(ids[0]) == toys.pairs(1, 7)[0][1]
    assert not any(ids[20]) and not any(truncated[:21]) and truncated[-1]


def test_the_warm_up_file_has_a_working_request_for_each_signature(exported):
    loaded, answered = tf.saved_model.load(exported), []
    for record in tf.data.TFRecordDataset(exported / "assets.extra/tf_serving_warmup_requests"):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {
            name: tf.constant(tf.make_ndarray(value)) for name, value in request.inputs.items()
        }
        outputs = loaded.signatures[request.model_spec.signature_name](**inputs)
        assert outputs.get("ids", outputs.get("translation")).numpy().any()
        answered.append(request.model_spec.signature_name)
    assert sorted(answered) == sorted(loaded.signatures)


@pytest.mark.parametrize("preset", ["best", "rnnsearch", "convs2s", "rnn"])
def test_every_architecture_learns_and_exports(preset, data, tmp_path):
    run = toys.train(data, tmp_path / "run", preset, steps=350)
    assert run.progress().best.bleu > 40
    translator = Translator.load(run.folder)
    expected = translator.translate(LINES, batch_size=50)
    order = random.Random(0).sample(range(50), 50)
    assert translator.translate([LINES[i] for i in order], batch_size=7) == [
        expected[i] for i in order
    ]
    assert translator.translate(LINES, batch_size=1) == expected
    assert [result.text for result in translator.stream(LINES, 5)] == expected
    call = serve(export(run, tmp_path / "out"))
    for size in (1, 16, 50):
        assert [t for i in range(0, 50, size) for t in call(LINES[i : i + size])[0]] == expected
