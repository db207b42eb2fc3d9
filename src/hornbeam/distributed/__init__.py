"""Training one model in several processes. Nothing here imports Dask, Spark or Ray.

Each process runs a `worker.Worker` on its own rows, and combines sums through an `allreduce.Channel`. In a
`collective`, each drives its own rounds, over sockets. Under a `coordinator.ClusterRun`, which keeps the
model and runs the callbacks, a transport such as `hornbeam.dask` supplies the channels and a `WorkerGroup`.
"""
