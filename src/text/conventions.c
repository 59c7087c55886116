#include "text/conventions.h"

#define EITHER(usual, other) EAD_GROUP usual EAD_OR other EAD_END_GROUP
#define USUALLY(text) EITHER(text, "")
#define RARELY(text) EITHER("", text)
#define GAP(usual) EITHER(usual, EAD_OR " " EAD_OR "\n" EAD_INDENT)

/* White space that may lead to another call may also end the reply. Otherwise a model that only meant to
 * start a new line would have to invent a call. */
#define LINE_ENDS RARELY("\n" RARELY("\n"))

#define THINK \
    { .open = EAD_THINK_OPEN, .close = EAD_THINK_CLOSE, .cut = "\n" EAD_THINK_CLOSE }

/* A call as a JSON object, around its name and its arguments. */
#define KEY(name) "\"" name "\":" USUALLY(" ")
#define TYPE KEY("type") "\"function\"," GAP(" ")
#define JSON_NAME "{" GAP("") RARELY(TYPE) KEY("name") "\""
#define JSON_KEY(usual, other) "\"," GAP(" ") "\"" EITHER(usual, other) "\":"
#define JSON_ARGUMENTS JSON_KEY("arguments", "parameters")
#define JSON_END GAP("") "}"

#define JSON_LIST(marker, gap, id, end)                                                          \
    {                                                                                            \
        .trigger = (marker), .open = GAP(gap) "[" GAP(""), .before_name = JSON_NAME,             \
        .after_name = JSON_ARGUMENTS, .after_arguments = id JSON_END, .separator = "," GAP(" "), \
        .close = GAP("") "]" end,                                                                \
    }

#define DSML "\uFF5CDSML\uFF5C"
#define DEEPSEEK(row_name, space, calls)                                                                   \
    {                                                                                                      \
        .name = (row_name), .signs = {"<" DSML space "invoke name=\"" EAD_PROBE_NAME}, .reasoning = THINK, \
        .spellings = {{                                                                                    \
            .trigger = "<" DSML space calls ">",                                                           \
            .before_name = USUALLY("\n") "<" DSML space "invoke name=\"",                                  \
            .after_name = "\">",                                                                           \
            .separator = "",                                                                               \
            .close = USUALLY("\n") "</" DSML space calls ">",                                              \
        }},                                                                                                \
        .syntax = EAD_SYNTAX_TAGS,                                                                         \
        .tags =                                                                                            \
            {                                                                                              \
                .key_open = {"<" DSML space "parameter name=\"", EAD_USUALLY_NEW_LINE},                    \
                .key_close = {"\" string=\"", EAD_SAME_LINE},                                              \
                .value_open = {"true\">", EAD_SAME_LINE},                                                  \
                .json_open = {"false\">", EAD_SAME_LINE},                                                  \
                .value_close = {"</" DSML space "parameter>", EAD_SAME_LINE},                              \
                .end = {"</" DSML space "invoke>", EAD_USUALLY_NEW_LINE},                                  \
            },                                                                                             \
        .markers = {DSML},                                                                                 \
    }

#define CHANNEL "<|channel|>" EITHER("commentary", "analysis")
#define HARMONY_TYPE EITHER(" <|constrain|>json", EAD_OR " json" EAD_OR "<|constrain|>json" EAD_OR " code")

// clang-format off
static const ead_convention conventions[EAD_LAST_TOOL_FORMAT + 1] = {
    [EAD_TOOLS_UNSET] = {.name = "auto", .reasoning = THINK},

    [EAD_TOOLS_HERMES] = {
        .name = "hermes",
        .signs = {EAD_CALL_OPEN "\n{\"name\": \"", EAD_CALL_OPEN "\n{\"name\": <"},
        .reasoning = THINK,
        .spellings = {
            {
                .trigger = EAD_CALL_OPEN,
                .before_name = GAP("\n") JSON_NAME,
                .after_name = JSON_ARGUMENTS,
                .after_arguments = JSON_END GAP("\n") EAD_CALL_CLOSE,
                .separator = EITHER("\n", EAD_OR "\n\n") EAD_CALL_OPEN,
                .close = LINE_ENDS,
            },
            JSON_LIST(EAD_CALL_OPEN, "", "", GAP("") EAD_CALL_CLOSE), /* as SmolLM2 has learnt it */
            { /* small models and those for code forget the tags */
                .before_name = JSON_NAME,
                .after_name = JSON_ARGUMENTS,
                .after_arguments = JSON_END RARELY("\n" EAD_CALL_CLOSE),
                .separator = EITHER("\n", "\n\n") RARELY(EAD_CALL_OPEN "\n"),
                .close = LINE_ENDS,
            },
            {
                .before_name = "```" USUALLY("json") "\n" JSON_NAME,
                .after_name = JSON_ARGUMENTS,
                .after_arguments = JSON_END "\n```",
                .separator = EITHER("\n\n", "\n"),
                .close = LINE_ENDS,
            },
        },
        .syntax = EAD_SYNTAX_JSON,
    },

    [EAD_TOOLS_LLAMA3] = {
        .name = "llama3",
        .signs = {"{\"name\": \"" EAD_PROBE_NAME "\", \"parameters\": {"},
        .reasoning = THINK,
        .spellings = {
            {
                .before_name = JSON_NAME,
                .after_name = JSON_KEY("parameters", "arguments"),
                .after_arguments = JSON_END,
                .separator = EITHER("; ", ";" EAD_OR "\n" EAD_OR ";\n"),
                .close = RARELY(";") RARELY("\n"),
            },
            {
                .before_name = "{" GAP("") TYPE KEY("function") EITHER(JSON_NAME, "\""),
                .after_name = JSON_KEY("parameters", "arguments"),
                .after_arguments = JSON_END USUALLY(JSON_END),
            },
            {
                .before_name = "<function=",
                .after_name = ">",
                .after_arguments = "</function>",
                .separator = RARELY("\n"),
                .close = RARELY("\n"),
            },
        },
        .syntax = EAD_SYNTAX_JSON,
    },

    [EAD_TOOLS_QWEN_XML] = {
        .name = "qwen-xml",
        .signs = {"<function=" EAD_PROBE_NAME ">\n<parameter="},
        .reasoning = {.open = EAD_THINK_OPEN, .close = EAD_THINK_CLOSE, .cut = "\n" EAD_THINK_CLOSE, .call_ends_it = true},
        .spellings = {
            {
                .trigger = EAD_CALL_OPEN,
                .before_name = USUALLY("\n") "<function=",
                .after_name = ">",
                .after_arguments = USUALLY("\n") EAD_CALL_CLOSE,
                .separator = EITHER("\n", EAD_OR "\n\n") EAD_CALL_OPEN,
                .close = LINE_ENDS,
            },
            { /* Qwen3-Coder often leaves out the first tag */
                .trigger = "<function=",
                .after_name = ">",
                .after_arguments = USUALLY("\n" EAD_CALL_CLOSE),
                .separator = "\n" USUALLY(EAD_CALL_OPEN "\n") "<function=",
                .close = RARELY("\n"),
            },
        },
        .syntax = EAD_SYNTAX_TAGS,
        .tags = {
            .key_open = {"<parameter=", EAD_USUALLY_NEW_LINE},
            .key_close = {">\n", EAD_SAME_LINE},
            .value_close = {"</parameter>", EAD_USUALLY_NEW_LINE},
            .end = {"</function>", EAD_USUALLY_NEW_LINE},
        },
    },

    [EAD_TOOLS_GEMMA4] = {
        .name = "gemma4",
        .signs = {"<|tool_call>call:" EAD_PROBE_NAME "{"},
        .reasoning = {.open = "<|channel>thought", .close = "<channel|>", .cut = "\n<channel|>"},
        .spellings = {{
            .trigger = "<|tool_call>",
            .before_name = "call:",
            .after_name = "",
            .after_arguments = "<tool_call|>",
            .separator = RARELY("\n") "<|tool_call>",
            .close = RARELY("\n"),
        }},
        .syntax = EAD_SYNTAX_GEMMA,
        .quote = "<|\"|>",
        .markers = {"<|tool_call>", "<tool_call|>", "<|\"|>", "<|channel>", "<channel|>"},
        .ends = {"<turn|>", "<|tool_response>"},
    },

    [EAD_TOOLS_HARMONY] = {
        .name = "harmony",
        .signs = {"to=functions." EAD_PROBE_NAME},
        .reasoning = {.open = "<|channel|>analysis<|message|>", .close = "<|end|>", .cut = "<|end|>"},
        .headers = {
            .next = "<|start|>assistant",
            .answer = "<|channel|>final" RARELY(USUALLY(" ") "<|constrain|>" EITHER("json", "JSON")) "<|message|>",
            .preamble = "<|channel|>commentary<|message|>",
        },
        .spellings = {
            {.before_name = CHANNEL " to=functions.", .after_name = RARELY(CHANNEL) HARMONY_TYPE "<|message|>"},
            {.before_name = " to=functions.", .after_name = CHANNEL HARMONY_TYPE "<|message|>"},
        },
        .syntax = EAD_SYNTAX_JSON,
        .markers = {"<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>"},
        .ends = {"<|return|>", "<|call|>"},
    },

    [EAD_TOOLS_DEEPSEEK_V4] = DEEPSEEK("deepseek-v4", "", "tool_calls"),
    [EAD_TOOLS_DEEPSEEK_V4_1] = DEEPSEEK("deepseek-v4.1", " ", "calls"),

    [EAD_TOOLS_GLM] = {
        .name = "glm",
        .signs = {EAD_PROBE_NAME "<arg_key>", EAD_PROBE_NAME "\n<arg_key>"},
        .reasoning = THINK,
        .spellings = {{
            .trigger = EAD_CALL_OPEN,
            .after_name = "",
            .separator = RARELY("\n") EAD_CALL_OPEN,
            .close = RARELY("\n"),
        }},
        .syntax = EAD_SYNTAX_TAGS,
        .tags = {
            .key_open = {"<arg_key>", EAD_RARELY_NEW_LINE},
            .key_close = {"</arg_key>", EAD_SAME_LINE},
            .value_open = {"<arg_value>", EAD_RARELY_NEW_LINE},
            .value_close = {"</arg_value>", EAD_SAME_LINE},
            .end = {EAD_CALL_CLOSE, EAD_RARELY_NEW_LINE},
        },
        .markers = {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"},
        .ends = {"<|observation|>", "<|user|>"},
    },

    [EAD_TOOLS_MISTRAL] = {
        .name = "mistral",
        .signs = {"[TOOL_CALLS]"},
        .reasoning = {.open = "[THINK]", .close = "[/THINK]", .cut = "[/THINK]"},
        .spellings = {
            {
                .trigger = "[TOOL_CALLS]",
                .after_name = RARELY("[CALL_ID]" EAD_CALL_ID) "[ARGS]",
                .separator = "[TOOL_CALLS]",
            },
            JSON_LIST("[TOOL_CALLS]", "", RARELY("," GAP(" ") KEY("id") "\"" EAD_CALL_ID "\""), ""), /* before 2025 */
        },
        .syntax = EAD_SYNTAX_JSON,
        .markers = {"[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"},
    },

    [EAD_TOOLS_GRANITE] = {
        .name = "granite",
        .signs = {"<|tool_call|>"},
        .reasoning = THINK,
        .spellings = {JSON_LIST("<|tool_call|>", "", "", ""), JSON_LIST(EAD_CALL_OPEN, "", "", "")},
        .syntax = EAD_SYNTAX_JSON,
        .markers = {"<|tool_call|>"},
    },
};

/* Stored records of grammar 1 have these, each with one spelling. */
static const ead_convention first_conventions[] = {
    [EAD_TOOLS_HERMES] = {
        .reasoning = THINK,
        .spellings = {{
            .trigger = EAD_CALL_OPEN,
            .before_name = "\n{\"name\": \"",
            .after_name = "\", \"arguments\": ",
            .after_arguments = "}\n" EAD_CALL_CLOSE,
            .separator = "\n" EAD_CALL_OPEN,
        }},
    },
    [EAD_TOOLS_LLAMA3] = {
        .reasoning = THINK,
        .spellings = {{.before_name = "{\"name\": \"", .after_name = "\", \"parameters\": ", .after_arguments = "}"}},
    },
};
// clang-format on

const ead_convention *ead_convention_of(ead_tool_format format, uint32_t grammar) {
    assert((unsigned)format <= EAD_LAST_TOOL_FORMAT);
    const bool first = grammar == 1 && format != EAD_TOOLS_UNSET && format < EAD_COUNT(first_conventions);
    return first ? &first_conventions[format] : &conventions[format];
}
