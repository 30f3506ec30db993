// SPDX-License-Identifier: GPL-2.0
/* A program that has /dev/edu work out the factorial of each argument. */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include "edu.h"

int main(int count, char **arguments)
{
	struct pollfd edu = { .fd = open("/dev/edu", O_RDWR), .events = POLLPRI };

	if (edu.fd < 0)
		err(1, "/dev/edu");
	for (int index = 1; index < count; index++) {
		__u32 number = atoi(arguments[index]), result;

		if (ioctl(edu.fd, EDU_START, &number))
			err(1, "EDU_START");
		if (poll(&edu, 1, 10000) != 1)
			errx(1, "the device has not answered");
		if (ioctl(edu.fd, EDU_RESULT, &result))
			err(1, "EDU_RESULT");
		printf("%u! = %u\n", number, result);
	}
	return 0;
}
