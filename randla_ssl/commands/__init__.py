"""One public function in each module. It validates its arguments and connects the packages below."""
