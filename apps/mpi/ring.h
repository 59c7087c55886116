/* The ring of a split, on MPI. A failure here ends the whole job, with a message. */
#ifndef EAD_MPI_RING_H
#define EAD_MPI_RING_H

#include "eadem/split.h"

/* Starts MPI, and fills in all but `layers`. From then on, the job ends if the rank before this one gives no
 * sign of life for `patience` seconds. */
void ring_open(ead_split *split, size_t patience);

/* Ends the ranks in turn, from rank 0, and then MPI. */
void ring_close(void);

/* Ends every rank at once. The launcher exits with this status. */
_Noreturn void ring_abort(int status);

#endif
