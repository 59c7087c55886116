/* The text with which models mark the parts of a reply. The grammar holds a reply to it, and the engine
 * splits a reply by it.
 *
 *     reasoning   <think> ... </think>, with white space before and after it
 *     Hermes      any text, then calls with a newline between them, each
 *                 <tool_call>\n{"name": "NAME", "arguments": {...}}\n</tool_call>
 *     Llama 3     {"name": "NAME", "parameters": {...}} as the whole answer */
#ifndef EAD_TEXT_MARKERS_H
#define EAD_TEXT_MARKERS_H

#define EAD_THINK_OPEN "<think>"
#define EAD_THINK_CLOSE "</think>"
/* Each pair that templates take for the start and the end of reasoning. The second is Gemma 4's. */
#define EAD_REASONING_MARKERS            \
    {EAD_THINK_OPEN, EAD_THINK_CLOSE}, { \
        "<|channel>", "<channel|>"       \
    }
#define EAD_CALL_OPEN "<tool_call>"
#define EAD_CALL_CLOSE "</tool_call>"
#define EAD_CALL_NAME "{\"name\": \""
#define EAD_HERMES_ARGUMENTS "\", \"arguments\": "
#define EAD_LLAMA3_ARGUMENTS "\", \"parameters\": "
#define EAD_MARKER_SPACE " \n\t\r"

#endif
