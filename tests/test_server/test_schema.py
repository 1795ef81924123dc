"""Whatever Schemathesis makes of our OpenAPI spec, the answer is no 5xx."""

from dataclasses import replace

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from support.serving import serving
from support.sleeper import Sleeper
from support.standins import noise_starter

from stretto.engine import Engine


def short_starter():
    """The real front end and networks. Noise never stops, so its segments are cut short."""
    model = noise_starter(width=32)
    sampling = replace(model.spec.sampling, min_new_tokens=8, max_new_tokens=8)
    model.spec = replace(model.spec, sampling=sampling)
    return model


@pytest.mark.parametrize(
    ("model", "examples"),
    [
        (Sleeper, 8),
        pytest.param(Sleeper, 200, marks=pytest.mark.full),
        pytest.param(short_starter, 200, marks=pytest.mark.full),
    ],
)
def test_no_generated_request_is_a_server_error(model, examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for the files that Hypothesis keeps
    with serving(Engine(model(), guard=False)) as server:
        schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
        operations = [result.ok() for result in schema.get_all_operations()]
        assert len(operations) > 10
        statuses = set()
        for operation in operations:
            cases = (operation.as_strategy(mode) for mode in GenerationMode)

            @seed(0)
            @settings(
                max_examples=examples,
                deadline=None,
                database=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(next(cases) | next(cases))
            def holds(case):
                response = case.call_and_validate(checks=[not_a_server_error])
                assert b"tts failed" not in response.content  # api_v2's 500, which it calls 400
                statuses.add((case.path, response.status_code))

            holds()
        assert {path for path, _ in statuses} == {operation.path for operation in operations}
        if examples > 100:  # a few draws need not include a request that is valid throughout
            assert {("/v1/audio/speech", 200), ("/v1/audio/speech", 400)} <= statuses
