from hypothesis import strategies as st

from pillgate.plc.protocol import Code, Command, Counts, Reply, Request, State, Verdict


def bits(count):
    return st.integers(0, 2**count - 1)


def requests_of(starts):
    verdicts = st.lists(st.builds(Verdict, bits(4), st.sampled_from(Code), starts, bits(16)), max_size=8)
    return st.builds(
        Request, bits(32), bits(32), bits(16), bits(8), verdicts.map(tuple), bits(2).map(Command)
    )


requests = requests_of(bits(32))
requests_across_the_wrap = requests_of(st.integers(-30_000, 30_000).map(lambda start: start % 2**32))
replies = st.builds(
    Reply, bits(32), bits(32), bits(16), bits(32), bits(15).map(State), st.builds(Counts, *[bits(16)] * 3)
)
