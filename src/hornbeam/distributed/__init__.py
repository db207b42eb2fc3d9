"""Training one model in several processes, whatever carries their messages. Nothing here imports Dask.

Each process runs a `worker.Worker` on its own rows, and `coordinator.ClusterRun` keeps the model and runs the
callbacks. A transport, such as `hornbeam.dask`, supplies an `allreduce.Channel` for each worker and a
`coordinator.WorkerGroup` that starts and calls them.
"""
