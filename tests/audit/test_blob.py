import random
import sys
from concurrent.futures import ThreadPoolExecutor

from kernelkiln.binary.blob import Blob


def test_threads_that_share_a_file_each_get_the_bytes_they_asked_for(tmp_path):
    data = random.Random(0).randbytes(1 << 13)
    (tmp_path / "file").write_bytes(data)

    def misreads(seed):
        choose, wrong = random.Random(seed), 0
        for _ in range(5000):
            offset, length = choose.randrange(len(data)), choose.choice([0, 1, 64, 1024, 1025])
            wrong += blob.peek(offset, length) != data[offset : offset + length]
        return wrong

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with (tmp_path / "file").open("rb") as file, ThreadPoolExecutor(4) as pool:
            blob = Blob.of_descriptor(file.fileno())
            assert sum(pool.map(misreads, range(4))) == 0
    finally:
        sys.setswitchinterval(interval)
