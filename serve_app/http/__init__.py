"""What happens to a request before and after its route. It passes `middleware`, and then `dispatch`."""
