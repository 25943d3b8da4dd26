"""Atlas's lists: retrieve candidates, compute their features, and rerank them."""
