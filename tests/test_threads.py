import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier, Event

import pytest
import torch

from tests import naive
from tonesteer import SteeredModel, steer

IDS = torch.tensor([[5, 9, 14, 30]])
VEC = naive.random_vector([1])
ALPHAS = [-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5]


def logits(model):
    with torch.no_grad():
        return model(IDS).logits


def solo(model, alpha):
    with naive.added(model, VEC, alpha):
        return logits(model)


@contextmanager
def held_elsewhere(block):
    """Keep a block open in another thread."""
    opened, finished = Event(), Event()

    def hold():
        with block:
            opened.set()
            finished.wait(30)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        assert opened.wait(30)
        try:
            yield
        finally:
            finished.set()


@pytest.mark.parametrize("wrapper", [False, True])
@pytest.mark.parametrize("positions", ["all", "reply"])
def test_eight_threads_each_get_their_solo_result(llama, wrapper, positions):
    settings = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    steered = SteeredModel(llama, VEC, positions=positions)
    before = naive.traces(llama)

    def run(alpha, wait=lambda: None):
        if wrapper:
            wait()
            return torch.stack(steered.generate(IDS, alpha=alpha, **settings).logits)
        with steer(llama, VEC, alpha, positions=positions):
            wait()
            return torch.stack(llama.generate(IDS, **settings).logits)

    expected = [run(alpha) for alpha in ALPHAS]
    barrier = Barrier(8, timeout=30)
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(run, ALPHAS, [barrier.wait] * 8))
        staggered = list(pool.map(run, ALPHAS * 4))
    assert all(map(torch.equal, together + staggered, expected * 5))
    assert naive.traces(llama) == before


def test_a_thread_started_inside_follows_until_the_block_ends(llama):
    expected = solo(llama, 1)
    with ThreadPoolExecutor(1) as pool:
        with steer(llama, VEC, 1):
            assert torch.equal(pool.submit(logits, llama).result(), expected)
            with held_elsewhere(steer(llama, VEC, -1)):
                assert torch.equal(pool.submit(logits, llama).result(), expected)
        assert torch.equal(pool.submit(logits, llama).result(), solo(llama, 0))


def test_a_thread_started_inside_nested_blocks_follows_both(llama):
    with steer(llama, VEC, 1), steer(llama, VEC, 0.5), ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(logits, llama).result(), logits(llama))


def test_an_older_threads_bare_pass_raises_and_the_remedies_work(llama):
    plain, own = solo(llama, 0), solo(llama, -1)
    with held_elsewhere(steer(llama, VEC, 1)):
        with pytest.raises(RuntimeError, match="Use SteeredModel"):
            logits(llama)
        assert torch.equal(logits(SteeredModel(llama, VEC, 0)), plain)
        with steer(llama, VEC, -1):
            assert torch.equal(logits(llama), own)


def test_a_thread_started_under_two_owners_follows_neither_even_when_one_is_left(llama):
    with steer(llama, VEC, 1), ThreadPoolExecutor(1) as pool:
        with held_elsewhere(steer(llama, VEC, -1)):
            pool.submit(int).result()
        with pytest.raises(RuntimeError, match="Use SteeredModel"):
            pool.submit(logits, llama).result()


def test_a_wrappers_call_affects_no_other_thread(llama):
    plain, seen = logits(llama), []

    def meanwhile(input_ids, scores):
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(logits, llama).result())
        return scores

    SteeredModel(llama, VEC).generate(IDS, max_new_tokens=1, logits_processor=[meanwhile])
    assert torch.equal(seen[0], plain)


def test_asyncio_tasks_keep_their_own_steering(llama):
    async def steered(alpha):
        with steer(llama, VEC, alpha):
            await asyncio.sleep(0)
            here = logits(llama)
            assert torch.equal(await asyncio.to_thread(logits, llama), here)
            return here

    async def bare():
        await asyncio.sleep(0)
        return logits(llama)

    async def main():
        return await asyncio.gather(steered(1), bare(), steered(-1))

    assert all(map(torch.equal, asyncio.run(main()), [solo(llama, a) for a in (1, 0, -1)]))


def test_a_task_that_outlives_its_block_is_no_longer_steered(llama):
    async def later():
        return logits(llama)

    async def main():
        with steer(llama, VEC, 1):
            task = asyncio.create_task(later())
        with steer(llama, VEC, -1):
            return await task

    assert torch.equal(asyncio.run(main()), solo(llama, 0))
