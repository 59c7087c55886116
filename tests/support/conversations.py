"""Seeded conversations, as untidy as those that agents and data sets send."""

import json
import random
from typing import NamedTuple

from support.templates import TOOLS

ENDINGS = ["", "", "", " ", "\n", " é", ' "q"', " 東京", "\n\nmore", " <|im_end|>", " \\n"]
ARGUMENTS = {"weather": "zone", "plot": "title"}


class Conversation(NamedTuple):
    messages: list
    tools: list | None
    words: list  # one in each text, which must all reach the prompt
    ordinary: bool  # False if it holds something that a template may be unable to show


class _Writer:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.words, self.n_calls, self.ordinary = [], 0, True

    def chance(self, probability):
        return self.dice.random() < probability

    def word(self):
        self.words.append(f"w{len(self.words)}x{self.dice.randrange(1000)}y")
        return self.words[-1]

    def text(self):
        return self.dice.choice(["", "", " ", "\n"]) + self.word() + self.dice.choice(ENDINGS)

    def content(self):
        if self.chance(0.25):
            return [{"type": "text", "text": self.text()} for _ in range(self.dice.randint(1, 3))]
        return self.text()

    def system(self):
        return {"role": self.dice.choice(["system", "system", "developer"]), "content": self.content()}

    def user(self):
        role = self.dice.choice(["human", "User"]) if self.chance(0.1) else "user"
        if self.chance(0.02):
            role, self.ordinary = "critic", False
        message = {"role": role, "content": self.content()}
        if self.chance(0.02):
            message["images"], self.ordinary = [self.word()], False
        return message

    def answer(self):
        message, kind = {"role": "assistant"}, self.dice.random()
        if kind < 0.1:
            message["content"] = f"{self.word()} <think> {self.word()} </think> {self.word()}"
        elif kind < 0.2:
            message["content"] = f"<think>\nHm.\n</think>\n\n{self.word()}"
        else:
            message["content"] = "" if kind < 0.3 else self.content()
            if self.chance(0.2):
                message["reasoning_content"] = "Hm."
        return message | ({"tool_calls": []} if self.chance(0.1) else {})

    def call(self):
        self.n_calls += 1
        name = self.dice.choice(list(ARGUMENTS))
        arguments = {ARGUMENTS[name]: self.word()}
        if self.chance(0.2):
            arguments["days"] = 94001118992231974280 + self.n_calls
            self.words.append(str(arguments["days"]))
        if self.chance(0.8):
            arguments = json.dumps(arguments)[: -1 if self.chance(0.15) else None]
        function = {"name": name, "arguments": arguments}
        return {"id": f"call_{self.n_calls:016x}", "type": "function", "function": function}

    def use_tools(self):
        calls = [self.call() for _ in range(self.dice.choice([1, 1, 2, 3]))]
        asked = {
            "role": "assistant",
            "content": self.text() if self.chance(0.3) else None,
            "tool_calls": calls,
        }
        if self.chance(0.2):
            asked["reasoning_content"] = "Hm."
        results = [{"role": "tool", "tool_call_id": call["id"], "content": self.content()} for call in calls]
        return [asked, *self.dice.sample(results, len(results))]

    def messages(self, with_tools):
        messages = [self.system() for _ in range(self.dice.choice([0, 1, 1, 2]))]
        if self.chance(0.1):
            messages.append(self.answer())
        for turns_left in reversed(range(self.dice.randint(1, 3))):
            messages += [self.user() for _ in range(self.dice.choice([1, 1, 1, 2]))]
            if self.chance(0.1):
                messages.append(self.system())
            while with_tools and self.chance(0.5):
                messages += self.use_tools()
            if turns_left and self.chance(0.9):
                messages.append(self.answer())
        return messages


def conversation(seed):
    writer = _Writer(seed)
    with_tools = writer.chance(0.5)
    messages = writer.messages(with_tools)
    return Conversation(
        messages, TOOLS if with_tools and writer.chance(0.5) else None, writer.words, writer.ordinary
    )
