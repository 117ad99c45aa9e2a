"""Every public function and result class: a file for each family."""
