/* Source to tokens, one at a time. Comments, raw blocks and whitespace control end here. */
#ifndef EAD_TEXT_TEMPLATE_LEXER_H
#define EAD_TEXT_TEMPLATE_LEXER_H

#include "text/template/value.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT,     /* between tags */
    TOKEN_CONSTANT, /* a string or a number */
    TOKEN_NAME,
    TOKEN_SYMBOL /* an operator, a bracket, or one of {{ }} {% %} */
} tpl_token_kind;

/* A copy is a bookmark: lexing from it gives the same tokens again. */
typedef struct {
    tpl_token_kind kind;
    ead_str text;
    tpl_value value; /* of a constant */
    uint32_t line;

    tpl_run *run;
    ead_str source;
    size_t at, counted; /* the next byte to read; the byte that `line` belongs to */
    char tag;           /* '{' or '%' inside a tag, else 0 */
    size_t brackets;    /* a tag cannot end while any are open */
} tpl_lexer;

/* Copies the source to the arena, with Jinja's line ends, and reads the first token. */
tpl_lexer ead_tpl_lexer(tpl_run *run, ead_str source);
void ead_tpl_lex(tpl_lexer *lexer);

#endif
