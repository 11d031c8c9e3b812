"""Under a real srun. It submits jobs, so it runs only where CONVNET_TEST_SRUN has the command, such as `srun -N2`."""

import os
import shlex

import pytest

import convnet
from launching import assert_alike, run, train_words
from samples import write_class_folders

pytestmark = pytest.mark.usefixtures("rank_nets")


@pytest.fixture
def srun():
    if not os.environ.get("CONVNET_TEST_SRUN"):
        pytest.skip("needs a Slurm cluster whose nodes see pytest's folder: set CONVNET_TEST_SRUN")
    write_class_folders()
    return [*shlex.split(os.environ["CONVNET_TEST_SRUN"]), "--ntasks=4"]


def words():
    return train_words("cpu", 1, data=["--data-path=photos", "--epochs=2", "--mini=8"])


def test_four_ranks_match_one(srun):
    run(*words(), "--save-file=alone")
    assert "as the first of 4 ranks" in run(*srun, "--mpi=pmix", *words()).stdout
    assert_alike(convnet.load("run", "cpu").state_dict(), convnet.load("alone", "cpu").state_dict())


def test_ranks_without_pmix_are_refused(srun):
    assert "add --mpi=pmix" in run(*srun, "--mpi=none", *words(), status=2).stderr
