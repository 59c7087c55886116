/* The floating-point modes that every result assumes: round to nearest even, keep denormals, trap on
 * nothing. A host program may have changed them, so each way into the library sets and restores them. */
#ifndef EAD_BASE_FLOAT_MODES_H
#define EAD_BASE_FLOAT_MODES_H

#include <fenv.h>

typedef fenv_t ead_float_modes;

/* Out of line, so that a compiler keeps arithmetic on memory between the two. */
void ead_float_modes_enter(ead_float_modes *saved);
void ead_float_modes_leave(const ead_float_modes *saved);

#endif
