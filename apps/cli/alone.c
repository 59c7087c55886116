/* The plain program is one process. eadem-mpi links apps/mpi/ in place of this file. */
#include "cli.h"

bool join_ranks(command_bit command, options *o, int *status) {
    (void)command;
    if (o->n_layers || o->rank_timeout)
        *status = refuse("--layers and --rank-timeout are for eadem-mpi, started by mpirun");
    return *status == EXIT_SUCCESS;
}

void leave_ranks(int status) {
    (void)status;
}
