"""Tools as agents' servers declare them, each with a request that needs it. Optional keys often come first,
and requests name values in another order than the schema does."""

STRING, INTEGER, NUMBER, BOOLEAN = ({"type": kind} for kind in ("string", "integer", "number", "boolean"))
STRINGS = {"type": "array", "items": STRING}


def _object(required, **properties):
    return {"type": "object", "properties": properties, "required": required.split()}


def _one_of(*values):
    return {"type": "string", "enum": list(values)}


def _format(name):
    return {"type": "string", "format": name}


def _optional(schema):
    return {"anyOf": [schema, {"type": "null"}], "default": None}


_POINT = _object("lat lon", lat=NUMBER, lon=NUMBER)

# A name, what it does, its parameters, and a request.
CASES = [
    (
        "create_issue",
        "Opens an issue.",
        _object("owner repo title", body=STRING, owner=STRING, repo=STRING, title=STRING),
        "Open an issue in the repo engine of owner acme, "
        "with the title 'Crash' and the body 'It crashes at start'.",
    ),
    (
        "read_file",
        "Reads lines of a file.",
        _object("path", path=STRING, offset=INTEGER, limit=INTEGER),
        "Read c.txt, limit 30, offset 300.",
    ),
    (
        "fetch",
        "Fetches a URL.",
        _object("url", max_length=INTEGER, url=_format("uri")),
        "Fetch http://localhost:11434/api with a max length of 500.",
    ),
    (
        "get_weather",
        "Gives the weather.",
        _object("city", unit=_one_of("celsius", "fahrenheit"), city=STRING),
        "What is the weather in Oslo, in fahrenheit?",
    ),
    (
        "send_email",
        "Sends an email.",
        _object("to subject body", body=STRING, subject=STRING, to=_format("email")),
        "Email first.last+news@example.co.uk with the subject 'Hello' and the body 'See you soon'.",
    ),
    (
        "create_event",
        "Adds an event.",
        _object("title start", end=_format("date-time"), start=_format("date-time"), title=STRING),
        "Add the event 'Review' from 2026-03-01T09:00:00Z to 2026-03-01T10:30:00Z.",
    ),
    (
        "search_flights",
        "Finds flights.",
        _object(
            "origin destination date",
            date=_format("date"),
            destination=STRING,
            origin=STRING,
            passengers=INTEGER,
        ),
        "Find flights from OSL to NRT on 2026-05-17 for 3 passengers.",
    ),
    (
        "run_command",
        "Runs a shell command.",
        _object("command", timeout={"type": "integer", "minimum": 1}, command=STRING),
        "Run `grep -rn TODO src` with a timeout of 120.",
    ),
    (
        "replace_text",
        "Edits a file.",
        _object("path old new", new=STRING, old=STRING, path=STRING, replace_all=BOOLEAN),
        "In main.py, replace all 'colour' with 'color'.",
    ),
    (
        "query",
        "Runs SQL.",
        _object("sql", database=STRING, sql=STRING),
        "Run SELECT name FROM users WHERE age > 30 on the database shop.",
    ),
    (
        "convert",
        "Converts money.",
        _object(
            "amount source target",
            target=STRING,
            source=STRING,
            amount={"type": "number", "multipleOf": 0.01},
        ),
        "Convert 19.99 USD to EUR.",
    ),
    (
        "add_labels",
        "Labels an issue.",
        _object("issue labels", labels=STRINGS | {"uniqueItems": True}, issue=INTEGER),
        "Add the labels bug and urgent to issue 482.",
    ),
    (
        "route",
        "Finds a route.",
        _object("start end", mode=_one_of("car", "bike", "foot"), end=_POINT, start=_POINT),
        "Find a bike route from lat 59.91, lon 10.75 to lat 60.39, lon 5.32.",
    ),
    (
        "track_parcel",
        "Tracks a parcel.",
        _object("number", number=INTEGER),
        "Track the parcel 9400111899223197428.",
    ),
    (
        "set_thermostat",
        "Sets a temperature.",
        _object("room degrees", degrees={"type": "number", "minimum": 5, "maximum": 30}, room=STRING),
        "Set the kitchen to 21.5 degrees.",
    ),
    (
        "search",
        "Searches the web.",
        _object("query", count=_optional(INTEGER), query=STRING),
        "Search for 'deterministic inference' and give 5 results.",
    ),
    (
        "translate",
        "Translates text.",
        _object("text target", source=_optional(STRING), target=STRING, text=STRING),
        "Translate 'Good morning' from English to French.",
    ),
    (
        "ping",
        "Pings a host.",
        _object("address", count=INTEGER, address=_format("ipv4")),
        "Ping 192.168.100.254 four times.",
    ),
    (
        "get_order",
        "Looks up an order.",
        _object("id", id=_format("uuid")),
        "Look up the order 123e4567-e89b-12d3-a456-426614174000.",
    ),
    (
        "list_pulls",
        "Lists pull requests.",
        _object(
            "owner repo",
            direction=_one_of("asc", "desc"),
            owner=STRING,
            page=INTEGER,
            repo=STRING,
            state=_one_of("open", "closed", "all"),
        ),
        "List page 2 of the closed pull requests in the repo engine of owner acme.",
    ),
    (
        "post_message",
        "Posts to a channel.",
        _object("channel text", text=STRING, channel={"type": "string", "pattern": "^#?[a-z-]+$"}),
        "Post 'Deploy is done' to #team-infra.",
    ),
    (
        "create_user",
        "Creates a user.",
        _object("name", admin=BOOLEAN, age={"type": "integer", "exclusiveMinimum": 0}, name=STRING),
        "Create the user Ada Lovelace, aged 36, as an admin.",
    ),
    (
        "move_file",
        "Moves a file.",
        _object("source destination", destination=STRING, source=STRING),
        "Move /tmp/a b.txt to /home/user/notes.txt.",
    ),
    (
        "resize",
        "Resizes an image.",
        _object("path width height", height=INTEGER, path=STRING, width=INTEGER),
        "Resize cat.png to width 1920 and height 1080.",
    ),
    (
        "set_timer",
        "Sets a timer.",
        _object("seconds", label=STRING | {"nullable": True}, seconds=INTEGER),
        "Set a timer of 90 seconds with the label eggs.",
    ),
    (
        "get_stock",
        "Gives a share's price.",
        _object("symbol", symbol={"type": "string", "pattern": r"^[A-Z.]{1,6}$"}),
        "What is the price of BRK.B?",
    ),
    (
        "commit",
        "Commits files.",
        _object("message", files=STRINGS, message=STRING),
        "Commit a.c and b.h with the message 'Fix the leak'.",
    ),
    (
        "book_table",
        "Books a table.",
        _object(
            "restaurant guests time",
            time=STRING,
            guests={"type": "integer", "minimum": 1, "maximum": 20},
            restaurant=STRING,
        ),
        "Book a table at Maaemo for 12 guests at 19:30.",
    ),
    (
        "calculate",
        "Evaluates an expression.",
        _object("expression", precision=INTEGER, expression=STRING),
        "Calculate (3 + 4) * 2 / 7 with a precision of 3.",
    ),
    (
        "set_env",
        "Sets variables.",
        _object("variables", variables={"type": "object", "additionalProperties": STRING}),
        "Set the variables LANG to C and TZ to UTC.",
    ),
    (
        "download",
        "Downloads a file.",
        _object("url", path=STRING, url=_format("uri")),
        "Download https://user@example.com:8443/a?b=1#c to out.bin.",
    ),
    (
        "find_code",
        "Searches code.",
        _object("pattern", ignore_case=BOOLEAN, path=STRING, pattern=STRING),
        "Search the path src for the pattern malloc, ignoring case.",
    ),
    (
        "transfer",
        "Moves money.",
        _object(
            "sender receiver amount",
            amount={"type": "number", "exclusiveMinimum": 0},
            receiver=STRING,
            sender=STRING,
        ),
        "Transfer 1250.75 from the account savings to the account checking.",
    ),
    (
        "lookup_zip",
        "Finds a town.",
        _object("zip", country=STRING, zip={"type": "string", "pattern": r"\b\d{5}\b"}),
        "Which town has the zip 02134 in the country US?",
    ),
]
