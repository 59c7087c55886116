/* cmocka, after the headers that it needs. */
#ifndef EAD_TESTS_UNIT_H
#define EAD_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#endif
