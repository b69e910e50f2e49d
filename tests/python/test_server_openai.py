"""OpenAI's API, through its own client. The expected answers are those of the model in process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import openai
import pytest
from language_models import write_talking_model
from servers import call, connect, dense, infer, metric, pipeline, request_bytes, serve, tensor
from support import eventually

import headrace as hr

HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Héllo"}]
GREEDY = {"max_tokens": 12, "temperature": 0}


def embed(text):
    if text == "bad":
        raise ValueError("that text is bad")
    return np.array([[len(text), ord(text[0]), 0.1]])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return hr.LanguageModel(write_talking_model(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def server(model):
    models = {"dense": dense(), "embed": pipeline(embed), "chat": model, "count": pipeline(len)}
    with serve(models) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def chat(client, messages=HELLO, **options):
    return client.chat.completions.create(model="chat", messages=messages, **GREEDY | options)


def streamed_text(chunks, index=0):
    choices = [choice for chunk in chunks for choice in chunk.choices if choice.index == index]
    return "".join(choice.delta.content or "" for choice in choices)


def test_the_list_of_models(client):
    assert [card.id for card in client.models.list()] == ["chat", "embed", "count"]
    assert client.models.retrieve("chat").object == "model"
    with pytest.raises(openai.NotFoundError, match='did you mean "chat"'):
        client.chat.completions.create(model="cht", messages=HELLO)


def test_a_chat(client, model):
    expected, answer = model.generate(HELLO, **GREEDY), chat(client)
    (choice,) = answer.choices
    assert (choice.message.role, choice.message.content) == ("assistant", expected.text)
    assert (answer.object, answer.model, choice.finish_reason) == (
        "chat.completion",
        "chat",
        "length",
    )
    counts = answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.usage.total_tokens
    assert counts == (expected.prompt_tokens, 12, expected.prompt_tokens + 12)

    again = [*HELLO, choice.message.model_dump() | {"parsed": None, "name": ""}, HELLO[1]]
    plain = [*HELLO, {"role": "assistant", "content": expected.text}, HELLO[1]]
    assert chat(client, again).choices[0].message.content == model.generate(plain, **GREEDY).text


def test_a_streamed_chat(client, model):
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True})
    assert streamed_text(chunks) == model.generate(HELLO, **GREEDY).text and len(chunks) > 3
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "length"]
    assert (last.choices, last.usage.completion_tokens) == ([], 12)
    assert {(chunk.id, chunk.object) for chunk in chunks} == {(last.id, "chat.completion.chunk")}


@pytest.mark.parametrize("version", [b"HTTP/1.1", b"HTTP/1.0"])
def test_the_form_of_a_stream(server, version):
    body = json.dumps({"prompt": "Hi", "stream": True}).encode()
    request = request_bytes("/v1/completions", body, headers="Connection: close\r\n")
    with connect(server, request.replace(b"HTTP/1.1", version)) as connection:
        answer = connection.makefile("rb").read()
    assert b"Content-Type: text/event-stream" in answer
    assert answer.endswith(b"data: [DONE]\n\n" + (b"\r\n0\r\n\r\n" if b"1.1" in version else b""))


@pytest.mark.parametrize("stream", [False, True])
def test_stop_strings(client, model, stream):
    whole = model.generate(HELLO, **GREEDY).text
    stop = whole[len(whole) // 2 :][:5]
    answer = chat(client, stop=["never", stop], stream=stream)
    chunks = list(answer) if stream else [answer]
    text = streamed_text(chunks) if stream else answer.choices[0].message.content
    assert (text, chunks[-1].choices[0].finish_reason) == (whole[: whole.index(stop)], "stop")


def test_sampling_options_reach_the_model(client, model):
    options = {"temperature": 1.5, "top_p": 0.9, "seed": 5}
    more = {"top_k": 40, "min_p": 0.01, "repeat_penalty": 1.2}
    expected = [
        model.generate(HELLO, max_tokens=12, **options | more | {"seed": seed}).text
        for seed in (5, 6)
    ]
    answer = chat(client, n=2, extra_body=more, **options)
    assert [choice.message.content for choice in answer.choices] == expected != expected[::-1]
    assert answer.usage.prompt_tokens == chat(client).usage.prompt_tokens
    chunks = list(chat(client, n=2, extra_body=more, stream=True, **options))
    assert [streamed_text(chunks, index) for index in (0, 1)] == expected


def test_what_does_nothing_is_accepted(client):
    idle = {"frequency_penalty": 0.0, "logit_bias": {}, "tools": [], "tool_choice": "auto", "n": 1}
    idle |= {"user": "u", "logprobs": False, "stop": None, "response_format": {"type": "text"}}
    parts = [{"type": "text", "text": "Hé"}, {"type": "text", "text": "llo"}]
    messages = [{**HELLO[0], "role": "developer"}, {"role": "user", "content": parts}]
    answer = chat(client, messages, max_tokens=None, max_completion_tokens=12, **idle)
    assert answer.choices == chat(client).choices == chat(client, temperature=1, top_p=0).choices


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"frequency_penalty": 0.5}, '"frequency_penalty" is not supported'),
        ({"presence_penalty": -1}, '"presence_penalty" is not supported'),
        ({"logit_bias": {"5": 100}}, '"logit_bias" is not supported'),
        ({"logprobs": True}, '"logprobs" is not supported'),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, '"tools" is not supported'),
        ({"tool_choice": "required"}, '"tool_choice" is not supported'),
        ({"reasoning_effort": "low"}, '"reasoning_effort" is not supported'),
        ({"extra_body": {"temprature": 1}}, 'did you mean "temperature"'),
        ({"temperature": -1}, "must be 0 or more"),
        ({"temperature": "hot"}, "must be a number"),
        ({"n": 33}, "from 1 to 32"),
        ({"max_completion_tokens": 3}, "differ; give only one"),
        ({"response_format": {"type": "json_schema"}}, "with a schema"),
        ({"response_format": {"type": "json_object", "schema": {"type": 1}}}, "cannot be followed"),
        ({"messages": []}, "at least one message"),
        ({"messages": [{"role": "robot", "content": ""}]}, 'the role "robot"'),
        ({"messages": [{**HELLO[1], "name": "Ann"}]}, 'messages[0]: "name" is not supported'),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 'the type "text"'),
        ({"messages": [{"role": "user", "content": "a " * 600}]}, "a context of 512"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_what_cannot_be_done_is_refused(client, options, words, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(client, stream=stream, **options)
    assert words in caught.value.body["message"]


def test_response_formats(client):
    fields = {"size": {"enum": ["small", "large"]}, "is_red": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    schema["additionalProperties"] = False
    form = {"type": "json_schema", "json_schema": {"name": "it", "schema": schema, "strict": True}}
    answer = chat(client, response_format=form, max_tokens=200, temperature=1, seed=1)
    jsonschema.validate(json.loads(answer.choices[0].message.content), schema)
    answer = chat(client, response_format={"type": "json_object"})
    assert answer.choices[0].message.content.startswith("{")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(client, model):
    def complete(prompt, **options):
        return client.completions.create(model="chat", prompt=prompt, temperature=0, **options)

    texts = ["Once upon", "A time"]
    expected = [model.generate(text, temperature=0, max_tokens=16).text for text in texts]
    ids = [model.encode(text) for text in texts]
    for prompt, count in [(texts[0], 1), (ids[0], 1), (texts, 2), (ids, 2)]:
        assert [choice.text for choice in complete(prompt).choices] == expected[:count]
    assert "".join(x.choices[0].text for x in complete(texts[0], stream=True)) == expected[0]
    assert complete(texts).usage.prompt_tokens == sum(map(len, ids))
    for prompt, options in [([2**32 + 5], {}), ([49152], {}), ("", {}), ("a", {"echo": True})]:
        with pytest.raises(openai.BadRequestError):
            complete(prompt, **options)


def test_32_chats_each_get_their_own_answers(client, model):
    chats = [[{"role": "user", "content": f"Question {i}"}] for i in range(32)]
    barrier = threading.Barrier(32)

    def caller(i):
        barrier.wait()
        answer = chat(client, chats[i], stream=i % 2 == 0)
        return answer.choices[0].message.content if i % 2 else streamed_text(answer)

    with ThreadPoolExecutor(32) as callers:
        answers = list(callers.map(caller, range(32)))
    assert answers == [model.generate(messages, **GREEDY).text for messages in chats]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_answer(tmp_path, stream):
    folder = write_talking_model(tmp_path)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 2**17}))
    model = hr.LanguageModel(folder)
    body = {"prompt": "Hi", "max_tokens": 10**5, "ignore_eos": True, "stream": stream, "seed": 1}
    with serve({"chat": model}) as server:
        with connect(server, request_bytes("/v1/completions", json.dumps(body).encode())):
            eventually(lambda: model.stats()["steps"] > 3)
        eventually(lambda: metric(server, "requests_total", code="499") == 1)
    assert model.stats()["steps"] < 10**4


@pytest.mark.parametrize("encoding", [openai.omit, "float"])
def test_embeddings(client, encoding):
    texts = [f"{i} " * (i + 1) for i in range(100)]
    answer = client.embeddings.create(model="embed", input=texts, encoding_format=encoding)
    assert [item.index for item in answer.data] == list(range(100))
    vectors = np.float32([item.embedding for item in answer.data])
    assert np.array_equal(vectors, np.float32([embed(text)[0] for text in texts]))
    assert len(client.embeddings.create(model="embed", input="a", dimensions=3).data) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"input": ["a", "bad"]}, "that text is bad"),
        ({"input": []}, "at least one"),
        ({"input": [[1, 2]]}, "must be text"),
        ({"dimensions": 2}, "the vectors have 3"),
        ({"model": "count"}, "does not give one vector"),
        ({"model": "chat"}, "is not a pipeline"),
    ],
)
def test_bad_embeddings(client, options, words):
    with pytest.raises(openai.BadRequestError, match=words):
        client.embeddings.create(**{"model": "embed", "input": "a"} | options)


def test_each_api_points_to_the_other(server):
    assert "/v1/chat/completions" in infer(server, "chat", tensor(["a"])).json["error"]
    answer = call(server, "/v1/completions", {"model": "dense", "prompt": "a"})
    assert answer.json["error"]["message"] == '"dense" is not a language model'
