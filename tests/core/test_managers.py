import pytest

from gpu_warden.core.facts.ec2 import manager_in

WORKER = {"ray-cluster-name": "tune", "ray-node-type": "worker"}


@pytest.mark.parametrize(
    ("tags", "manager"),
    [
        ({"dstack_project": "vision"}, "dstack"),
        ({"determined-resource-pool": "gpus"}, "Determined"),
        ({"determined-master-address": "master"}, "Determined"),
        (WORKER | {"anyscale-session-id": "ses_1"}, "Anyscale"),
        ({"Vendor": "Databricks"}, "Databricks"),
        ({"DatabricksInstancePoolId": "pool-1"}, "Databricks"),
        ({"jenkins_slave_type": "demand_gpu"}, "Jenkins"),
        ({"spotinst:aws:ec2:group:id": "sig-1"}, "Spot.io"),
        ({"sigs.k8s.io/cluster-api-provider-aws/role": "node"}, "Cluster API"),
        ({"ghr:environment": "ci"}, "a pool of GitHub runners"),
        ({"runs-on-stack-name": "ci"}, "RunsOn"),
        ({"cast:cluster-id": "1"}, "CAST AI"),
        ({"DeadlineTrackedAWSResource": "SpotEventPlugin"}, "Deadline"),
        ({"owner": "coiled", "gpu-warden:owner": "ana"}, "Coiled"),
        ({"createdBy": "dask-cloudprovider"}, "Dask"),
        ({"skypilot-cluster-name": "train-12-a1b2c3d4"}, "SkyPilot"),
        ({"skypilot-cluster-name": "train-12-sa-0f3a9c1d2b4e6f70"}, "SkyPilot"),
        ({"skypilot-cluster-name": "train-sa-0f3a9c1d2b4e6f70"}, ""),
        ({"skypilot-cluster-name": "sky-jobs-controller-a1b2c3d4"}, "SkyPilot"),
        ({"skypilot-cluster-name": "sky-serve-controller-a1b2c3d4"}, "SkyPilot"),
        (WORKER, "Ray"),
        (WORKER | {"ray-node-type": "head"}, ""),
        (WORKER | {"skypilot-cluster-name": "dev-a1b2"}, ""),
        ({"skypilot-cluster-name": "llama3-12345678"}, ""),
        ({"owner": "ana", "Vendor": "acme", "createdBy": "terraform", "ClusterId": "1"}, ""),
    ],
    ids=str,
)
def test_tags_name_the_manager_that_may_destroy_a_stopped_host(tags, manager):
    assert manager_in(tags) == manager
