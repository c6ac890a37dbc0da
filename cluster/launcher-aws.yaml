# A small head, and GPU workers that come and go with the jobs.
#   ray get-auth-token --generate
#   ray up cluster/launcher-aws.yaml
#   ray dashboard cluster/launcher-aws.yaml      (the dashboard listens on loopback; this tunnels to it over SSH)
cluster_name: scalegcl
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: YOUR-REGISTRY/scalegcl:0.1.0
  container_name: scalegcl
  run_options:
    - --env RAY_AUTH_MODE=token

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image YOUR-AMI  # Ubuntu with Docker, NVIDIA's container toolkit, and driver 580 or later for CUDA 13
      # Ray's default role may not hand a role to the workers. This one needs AmazonEC2FullAccess, access to the
      # bucket, and iam:PassRole on the workers' role.
      IamInstanceProfile: {Name: YOUR-HEAD-ROLE}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6e.4xlarge
      ImageId: *image
      # Workers reach the bucket through this role, so no key is ever written down.
      IamInstanceProfile: {Name: YOUR-ROLE-WITH-BUCKET-ACCESS}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500}}]

setup_commands: []
head_setup_commands: []

# Ray's launcher runs these inside the container, which holds nothing else.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
