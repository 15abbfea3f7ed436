galaxy_info:
  role_name: jobreaper
  author: The jobreaper authors
  description: Wire a batch scheduler's nodes to jobreaper
  license: MIT
  min_ansible_version: "2.14"
dependencies: []
