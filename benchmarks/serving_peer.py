"""implicit's ALS behind FastAPI and Uvicorn: python -m benchmarks.serving_peer DATA FACTORS.

It has none of `tastemap serve`'s checks, titles or reasons. Its own ids are its row numbers.
"""

import socket
import sys
from pathlib import Path

import numpy as np
import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from implicit.als import AlternatingLeastSquares
from pydantic import BaseModel
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks import gowalla
from benchmarks.list_peers import build_matrix

threadpool_limits(1, "blas")
rows = build_matrix(gowalla.read_split(Path(sys.argv[1]))[0])
in_stock = np.arange(0, rows.shape[1], 100)
# A request costs the same however long the model was trained.
model = AlternatingLeastSquares(int(sys.argv[2]), 100, 30, iterations=1, random_state=0)
model.fit(rows, show_progress=False)
model.num_threads = 1
app = FastAPI()


class Visit(BaseModel):
    history: list[int]


def build_reply(items, scores):
    pairs = zip(items.tolist(), scores.tolist(), strict=True)
    return JSONResponse({"items": [{"item_id": item, "score": score} for item, score in pairs]})


@app.get("/recommend")
async def recommend_for_user(user: int, where: str | None = None):
    return build_reply(*model.recommend(user, rows[user], items=in_stock if where else None))


@app.post("/recommend")
async def recommend_for_history(visit: Visit):
    size = len(visit.history)
    row = csr_matrix((np.ones(size, np.float32), visit.history, [0, size]), (1, rows.shape[1]))
    return build_reply(*model.recommend(0, row, recalculate_user=True))


with socket.create_server(("127.0.0.1", 0)) as listener:
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
