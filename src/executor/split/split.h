/* The executor of a model that is split over ranks. It runs on rank 0. */
#ifndef EAD_EXECUTOR_SPLIT_SPLIT_H
#define EAD_EXECUTOR_SPLIT_SPLIT_H

#include "executor/executor.h"

/* Borrows the model and the backend. Once a link has failed, every step fails. It cannot discard slots,
 * since any rank may be on a device. */
ead_status ead_split_executor_create(const ead_model *model, const ead_backend *backend,
                                     const ead_engine_options *options, ead_executor_size size,
                                     ead_executor **out, ead_error *err);

#endif
