"""Seeded schemas: odd mixtures of keywords over a few values, and schemas such as tools have."""

import itertools

TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
SCALARS = [None, True, False, 0, 1, 2, -3, 1.5, 10, "", "a", "b", "ab", "abc", "é"]
VALUES = [*SCALARS, [], [1], ["a", 1], [1, 2, 3], [1, 1], {}, {"a": 1}, {"b": "a"}, {"c": 1.5}]
VALUES += [{"a": "a", "b": 2}, {"a": None, "c": []}]


def random_value(dice, depth=2):
    kind = dice.randrange(4 if depth else 1)
    if kind == 0:
        return dice.choice(VALUES if depth else SCALARS)
    if kind == 1:
        return [random_value(dice, dice.randrange(depth)) for _ in range(dice.randint(0, 4))]
    keys = dice.sample(["a", "b", "c", "ab", "b1", "x"], dice.randint(0, 3))
    return {key: random_value(dice, dice.randrange(depth)) for key in keys}


def odd_schema(dice, depth=2, grammar=2, root="#"):
    """For grammar 1, it has only keywords that release 1 knew."""

    def inner():
        return odd_schema(dice, depth - 1, grammar, root)

    def several():
        return [inner() for _ in range(dice.randint(1, 3))]

    def names():
        return sorted(dice.sample("abc", dice.randint(1, 2)))

    simple = {
        "type": lambda: dice.sample(TYPES, dice.randint(1, 3)),
        "enum": lambda: dice.sample(VALUES, 8),
        "required": names,
        "pattern": lambda: dice.choice(["^a", "b$", "^(ab)*$", "^[^a]+$"]),
        "multipleOf": lambda: dice.choice([2, 3]),
        "propertyNames": lambda: dice.choice([{"maxLength": 1}, {"enum": ["a", "b"]}, {"pattern": "^[bc]"}]),
        "const": lambda: dice.choice(VALUES),
    }
    for name in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
        simple[name] = lambda: dice.choice([-3, 0, 1, 1.5, 10])
    for end, what in itertools.product(["min", "max"], ["Length", "Items", "Properties"]):
        simple[end + what] = lambda: dice.randint(0, 3)
    nested = {
        "properties": lambda: {name: inner() for name in names()},
        "patternProperties": lambda: {pattern: inner() for pattern in dice.sample(["^a", "b", r"\d"], 2)},
        "additionalProperties": inner,
        "items": lambda: dice.choice([inner(), {"$ref": root}]),
        **dict.fromkeys(["prefixItems", "anyOf", "allOf", "oneOf"], several),
    }
    if grammar > 1:
        simple["uniqueItems"] = lambda: True
        simple["dependentRequired"] = lambda: {name: names() for name in names()}
        nested["dependentSchemas"] = lambda: {name: inner() for name in names()}
        nested |= dict.fromkeys(["not", "if", "contains"], inner)
    if dice.random() < 0.1:
        return dice.random() < 0.7
    chosen = dice.sample(list(simple.items()), dice.randint(0, 3))
    chosen += dice.sample(list(nested.items()), dice.randint(0, 2) if depth else 0)
    schema = {name: make() for name, make in chosen}
    if "if" in schema:
        schema |= {name: inner() for name in dice.sample(["then", "else"], dice.randint(1, 2))}
    if "uniqueItems" in schema and dice.random() < 0.8:
        schema["items"] = dice.choice([{"enum": SCALARS[:8]}, {"type": TYPES[:5], "maxLength": 1}])
    return schema


def explicit(schema):
    """The same schema, saying that it allows other keys wherever it is silent on them."""
    if isinstance(schema, list):
        return [explicit(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    declares = "properties" in schema or "patternProperties" in schema
    return ({"additionalProperties": True} if declares else {}) | {
        key: explicit(part) for key, part in schema.items()
    }


NAMES = ["path", "limit", "offset", "body", "title", "owner", "id", "tags", "größe", "a b"]


def plain_schema(dice):
    return dice.choice(
        [
            {"type": "string"},
            {"type": "string", "minLength": 1, "maxLength": 9},
            {"type": "string", "pattern": "^[a-c]{2}-[0-9]+$"},
            {"type": "string", "format": "date"},
            {"type": ["integer", "null"], "minimum": -5, "exclusiveMaximum": 300},
            {"type": "number", "minimum": 0},
            {"type": "boolean"},
            {"enum": ["open", "closed", 3, None]},
            {"type": "integer", "not": {"enum": [0, 1]}},
            {"type": "string", "not": {"pattern": "^0"}},
            {"oneOf": [{"type": "integer", "maximum": 9}, {"type": "integer", "minimum": 5}]},
        ]
    )


def tool_schema(dice, depth=1):
    """An object in the words of draft 7, which hypothesis-jsonschema reads."""

    def value():
        kind = dice.randrange(8 if depth else 5)
        if kind < 4:
            return plain_schema(dice)
        if kind == 4:
            return {"type": "array", "items": plain_schema(dice), "uniqueItems": True, "maxItems": 6}
        inner = tool_schema(dice, depth - 1)
        return [inner, {"type": "array", "items": inner}, {"anyOf": [inner, {"type": "null"}]}][kind - 5]

    names = dice.sample(NAMES, dice.randint(2, 6))
    schema = {
        "type": "object",
        "properties": {name: value() for name in names},
        "required": dice.sample(names, dice.randint(0, len(names) - 2)),
        "additionalProperties": dice.choice([False, False, plain_schema(dice)]),
    }
    first, second = [name for name in names if name not in schema["required"]][:2]
    return schema | dice.choice(
        [
            {},
            {"dependencies": {first: [second]}},
            {"oneOf": [{"required": [first]}, {"required": [second]}]},
            {"not": {"required": [first, second]}},
            {"if": {"required": [first]}, "else": {"required": [second]}},
            {"minProperties": len(schema["required"]) + 1, "maxProperties": len(names)},
        ]
    )
