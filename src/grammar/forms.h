/* Compiles what a constraint says of the answer and of each tool's arguments. */
#ifndef EAD_GRAMMAR_FORMS_H
#define EAD_GRAMMAR_FORMS_H

#include "grammar/script.h"

/* Sets the script's answer and its tools, and keeps *field at the setting that a failure would be due to. */
void ead_forms_compile(ead_schemas *schemas, const ead_constraint *constraint, ead_script *script,
                       const char **field);

#endif
