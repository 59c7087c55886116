"""Gemma 4, gpt-oss, GLM and DeepSeek from a conversation to a read reply, with their real templates, and with
their markers typed as their folders and llama.cpp's converter type them."""

import datetime
import json
from dataclasses import dataclass, field, replace

import eadem
import jsonschema
import numpy as np
import pytest
from support import tokenizer_styles as styles
from support.conversations import conversation
from support.grammar_driver import ALLOWED, CONVENTIONS, OPEN, Grammars
from support.schemas import record, text
from support.templates import NOW, TOOLS, apply_chat_template, calls, returns, says, tool, trl_template
from support.tiny_gguf import with_keys, write_gguf
from support.tiny_variants import VARIANTS
from support.tokenizer_driver import encode, info
from support.tokenizer_files import gemma4_vocabulary, llama_cpp_file
from tokenizers import AddedToken


@dataclass
class Family:
    style: str
    bos: str
    ends: list[str]  # the files name only the first
    special: list[str]
    ordinary: list[str] = field(default_factory=list)  # added tokens that the folder does not call special


def between_bars(words):
    return [f"<|{word}|>" for word in words.split()]


GEMMA4 = Family(
    "gemma4",
    bos="<bos>",
    ends=["<eos>", "<turn|>", "<|tool_response>"],
    special=["<|turn>", "<|tool>", "<tool|>", "<|think|>", *styles.GEMMA4_VISIBLE],
)
GPT_OSS = Family(
    "gpt-4o",
    bos="<|startoftext|>",
    ends=between_bars("return call endoftext"),
    special=between_bars("start end channel message constrain"),
)
GLM = Family(
    "glm4",
    bos="[gMASK]",
    ends=between_bars("endoftext user observation"),
    special=["<sop>", *between_bars("system assistant")],
    ordinary=[
        f"<{slash}{word}>"
        for word in ("think", "tool_call", "tool_response", "arg_key", "arg_value")
        for slash in ("", "/")
    ],
)
DEEPSEEK = Family(
    "joyai-llm",
    bos="<｜begin▁of▁sentence｜>",
    ends=["<｜end▁of▁sentence｜>"],
    special=[],
    ordinary=["<｜User｜>", "<｜Assistant｜>", "<|EOT|>", "<think>", "</think>", "｜DSML｜"],
)

# A template's family and convention. A name with a suffix is llama.cpp's, and any other is TRL's.
TEMPLATES = {
    "gemma4": (GEMMA4, "gemma4"),
    "gptoss": (GPT_OSS, "harmony"),
    "glm4_7": (GLM, "glm"),
    "deepseekv4_1_flash": (DEEPSEEK, "deepseek-v4.1"),
    "google-gemma-4-31B-it.jinja": (GEMMA4, "gemma4"),
    "openai-gpt-oss-120b.jinja": (GPT_OSS, "harmony"),
    "GLM-4.7-Flash.jinja": (GLM, "glm"),
    "deepseek-ai-DeepSeek-V4.jinja": (DEEPSEEK, "deepseek-v4"),
    "deepseek-ai-DeepSeek-V4-Flash-0731.jinja": (DEEPSEEK, "deepseek-v4"),
}
ASK = says("user", "What's the weather  in 東京, 1234 m up?")
TODAY = datetime.datetime.fromtimestamp(NOW, datetime.UTC).date()
VARIABLES = {"enable_thinking": True, "thinking": True}


def small_vocabulary(family):
    """A tokenizers.Tokenizer with the family's markers, and the keys of its GGUF file."""
    if family.style in styles.SENTENCEPIECE:
        tokenizer = styles.sentencepiece(family.style, *styles.character_model(3000))
    else:
        tokenizer = styles.byte_level(family.style, *styles.byte_model(3000))
    tokenizer.add_special_tokens([family.bos, *family.ends, *family.special])
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in family.ordinary])
    return tokenizer, styles.gguf_keys(tokenizer, family.style, family.bos, family.ends[0])


def write_folder(tokenizer, family, folder):
    config = {"bos_token": family.bos, "eos_token": family.ends[0]}
    return styles.write_folder(tokenizer, folder, tokenizer_config=config)


def write_model(keys, source, path):
    """A tiny Llama with this vocabulary and template."""
    size = len(keys["tokens"])
    own = {f"tokenizer.ggml.{key}": value for key, value in ({"pre": None} | keys).items()}
    own |= {"tokenizer.chat_template": source, "llama.vocab_size": size, "llama.context_length": 4096}
    embeddings = np.random.default_rng(0).normal(0, 0.02, (size, VARIANTS["llama-tied"].hidden))

    def edit(writer):
        with_keys(own)(writer)
        del writer.tensors[0]["token_embd.weight"]
        writer.add_tensor("token_embd.weight", embeddings.astype(np.float32))

    return write_gguf("llama-tied", path, edit=edit)


class Model:
    """One template with its family's vocabulary: as transformers has it, as a folder and as a GGUF file."""

    def __init__(self, template, family, folder, convention=None, real=False):
        from transformers import PreTrainedTokenizerFast

        self.family, self.convention = family, convention
        from_llama_cpp = template.endswith(".jinja")
        source = (
            llama_cpp_file(f"templates/{template}").read_text() if from_llama_cpp else trl_template(template)
        )
        self.tokenizer, keys = gemma4_vocabulary() if real else small_vocabulary(self.family)
        self.ends = sorted(map(self.tokenizer.token_to_id, self.family.ends))
        self.folder = write_folder(self.tokenizer, self.family, folder)
        self.gguf = write_model(keys, source, folder / "model.gguf")
        self.oracle = PreTrainedTokenizerFast(
            tokenizer_object=self.tokenizer,
            bos_token=self.family.bos,
            eos_token=self.family.ends[0],
            chat_template=source,
        )
        self.engine = eadem.Engine(self.gguf, threads=1)

    def render(self, messages, tools, variables=VARIABLES, prompt=True):
        request = {"messages": messages, "tools": tools, "add_generation_prompt": prompt}
        rendered = apply_chat_template(self.oracle, request | {"variables": variables})
        assert isinstance(rendered, str), rendered
        return rendered

    def ids(self, rendered):
        return self.tokenizer.encode(rendered, add_special_tokens=False).ids

    def chat(self, messages, variables=VARIABLES, **options):
        return self.engine.chat(messages, chat_template_kwargs=variables, date=TODAY, seed=1, **options)


@pytest.fixture(
    scope="module",
    params=[
        *(pytest.param((template, False), id=template) for template in TEMPLATES),
        pytest.param(("google-gemma-4-31B-it.jinja", True), id="real-gemma-4", marks=pytest.mark.full),
    ],
)
def model(request, tmp_path_factory):
    template, real = request.param
    family, convention = TEMPLATES[template]
    made = Model(template, family, tmp_path_factory.mktemp("model"), convention, real)
    with made.engine:
        yield made


def thinks(content, thought, **more):
    return says("assistant", content, reasoning_content=thought, thinking=thought, **more)


def test_a_folder_and_its_gguf_end_a_reply_alike(model):
    vocab = info(model.gguf)
    assert vocab.ends == model.ends
    assert vocab == info(model.folder)


def test_a_message_holds_no_special_marker(model):
    markers = [model.family.bos, *model.family.ends, *model.family.special]
    for source in model.folder, model.gguf:
        (ids,) = encode(source, [["", " ".join(markers)]])
        assert not set(ids) & set(map(model.tokenizer.token_to_id, markers))


@pytest.mark.parametrize("thinking", [True, False])
def test_a_conversation_gets_transformers_ids(model, thinking):
    call = calls(1, "weather", {"zone": 'Zürich "old" town', "days": 2})
    used = [ASK, thinks("", "Ask for it.", tool_calls=[call]), returns(1, "weather", '{"t": 21.5}')]
    history = [says("system", "Be brief."), *used, thinks("Warm.", "So."), *used]
    variables = dict.fromkeys(VARIABLES, thinking) | {"reasoning_effort": "high" if thinking else "low"}
    for count in 2, 4, 6, 8:
        reply = model.chat(history[:count], variables, tools=TOOLS, max_tokens=0)
        assert list(reply.prompt_ids) == model.ids(model.render(history[:count], TOOLS, variables))
        assert reply.record["settings"]["tool_format"] == model.convention


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("note", {"count": 12, "tags": ["a", "b}"], "text": ' if a < b:\n\t"é"\n'}), ("now", {})],
)
def test_the_tokens_of_a_real_turn_are_allowed_and_read_back(model, name, arguments):
    kinds = {"count": "integer", "tags": "array", "text": "string"}
    properties = {key: {"type": kind, "description": key} for key, kind in kinds.items()}
    tools = [tool("note", "Notes it.", properties, ["text"]), tool("now", "Tells the time.", {}, [])]
    message = thinks("", "Hm.", tool_calls=[calls(1, name, arguments)])
    prompt = model.render([ASK], tools)
    whole = model.render([ASK, message, returns(1, name, "ok")], tools, prompt=False)
    assert whole.startswith(prompt)
    ids = model.ids(whole[len(prompt) :])
    ids = ids[: 1 + next(at for at, token in enumerate(ids) if token in model.ends)]

    constraint = {"tools": tools, "tool_format": CONVENTIONS.index(model.convention)}
    constraint["reasoning"] = OPEN if prompt.endswith("<think>") else ALLOWED
    with Grammars(model.folder) as grammars:
        whole_turn, cut_short = grammars.ask(texts=[ids, ids[:-3] + ids[-1:]], **constraint)["texts"]
        assert (whole_turn["taken"], cut_short["taken"]) == (len(ids), len(ids) - 3)
        turn = model.tokenizer.decode(ids[:-1], skip_special_tokens=False)
        assert grammars.read(turn, **constraint) == ("Hm.", "", [(name, arguments)])


def test_a_model_calls_and_is_given_the_result(model):
    schema = record(city=text(4), days={"type": "integer", "minimum": 1, "maximum": 9})
    tools = [{"type": "function", "function": {"name": "get", "description": "Gets.", "parameters": schema}}]
    options = {"tool_choice": "required", "parallel_tool_calls": False, "thinking_budget": 3}
    reply = model.chat([ASK], tools=tools, max_tokens=400, **options)
    (call,) = reply.tool_calls
    assert call.name == "get"
    jsonschema.validate(json.loads(call.arguments), schema)

    result = returns(1, "get", "Sunny.")
    asked = thinks("", "Hm.", tool_calls=[calls(1, "get", {"city": "a", "days": 1})])
    prompt, whole = (model.ids(model.render(turns, tools)) for turns in ([ASK], [ASK, asked, result]))
    end = next(at for at in range(len(prompt), len(whole)) if whole[at] in model.ends)
    last = reply.ids[-1]
    assert last in model.ends
    ids = model.engine.extend(reply, [result], tools=tools, chat_template_kwargs=VARIABLES)["prompt_ids"]
    assert ids == reply.prompt_ids + reply.ids + whole[end + (last == whole[end]) :]


def test_untidy_conversations_lose_no_text(model):
    for seed in range(40):
        chat = conversation(seed)
        if chat.ordinary:
            reply = model.chat(chat.messages, tools=chat.tools, max_tokens=0)
            prompt = model.tokenizer.decode(reply.prompt_ids, skip_special_tokens=False)
            assert [word for word in chat.words if word not in prompt] == [], seed


@pytest.mark.parametrize("template", ["deepseekv3", "deepseek_r1_distill", "deepseek-ai-DeepSeek-V3.1.jinja"])
def test_deepseek_v3_chats_and_has_no_convention(template, tmp_path):
    """Its templates do not show a model its tools."""
    made = Model(template, replace(DEEPSEEK, style="deepseek-v3"), tmp_path)
    history = [says("system", "Be brief."), ASK, says("assistant", "Warm."), ASK]
    with made.engine:
        reply = made.chat(history, max_tokens=0)
        assert reply.prompt_ids == made.ids(made.render(history, None))
        assert reply.record["settings"]["reasoning_mode"] == "open"
        with pytest.raises(eadem.UnsupportedError, match="no tools in a known convention"):
            made.chat(history, tools=TOOLS, max_tokens=0)
