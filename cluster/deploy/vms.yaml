# Ray's VM launcher on AWS, with spot GPU workers and no public address. Run it from inside the VPC, or over a VPN.
# Set the image, the AMI (one with Docker and the NVIDIA driver), a private subnet, and a security group that admits
# itself and your own machine. Left without a group, Ray would make one that opens SSH to the world.
#   ray get-auth-token --generate
#   ray up cluster/deploy/vms.yaml
#   ray dashboard cluster/deploy/vms.yaml &
#   RAY_AUTH_MODE=token ray job submit --address http://127.0.0.1:8265 -- \
#     study run /data/colitis.yaml --workspace s3://BUCKET/workspace --set tracking.uri=https://YOUR_TRACKER
# Only the head reads the study file and the images; `ray rsync-up` puts them there.
cluster_name: ordinal-study
max_workers: 16
idle_timeout_minutes: 3

provider:
  type: aws
  region: eu-central-1
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_IMAGE
  container_name: ray
  worker_run_options: [--gpus=all]  # not for the head, which has no GPU and would fail to start

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: YOUR_AMI
      SubnetIds: [YOUR_SUBNET]
      SecurityGroupIds: [YOUR_GROUP]
      IamInstanceProfile: {Name: YOUR_HEAD_PROFILE}  # may start instances, and use the bucket
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}]
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: YOUR_AMI
      SubnetIds: [YOUR_SUBNET]
      SecurityGroupIds: [YOUR_GROUP]
      IamInstanceProfile: {Name: YOUR_WORKER_PROFILE}  # may use the bucket
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}]

setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
