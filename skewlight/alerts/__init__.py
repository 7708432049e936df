"""From findings to alerts: policy, life cycle and delivery."""
